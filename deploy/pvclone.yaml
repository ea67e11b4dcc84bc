# Made by deploy/generate. Replace the two images, and apply it after chart/crds.
{apiVersion: v1, kind: Namespace, metadata: {name: pvclone}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: pvclone, namespace: pvclone}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: pvclone}
rules:
  - {apiGroups: [pvclone.io], resources: [volumeclones], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [pvclone.io], resources: [volumeclones/status], verbs: [update, patch]}
  - {apiGroups: [pvclone.io], resources: [volumeclonesources, volumeimportsources], verbs: [get]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list, create]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pvclone-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - {apiGroups: [pvclone.io], resources: ["volumeclones","volumeclonesources","volumeimportsources"], verbs: [create, update, patch, delete, deletecollection]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pvclone-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [pvclone.io], resources: ["volumeclones","volumeclonesources","volumeimportsources"], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pvclone}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pvclone}
subjects: [{kind: ServiceAccount, name: pvclone, namespace: pvclone}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pvclone, namespace: pvclone}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [pvclone-operator], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pvclone, namespace: pvclone}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pvclone}
subjects: [{kind: ServiceAccount, name: pvclone, namespace: pvclone}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pvclone
  namespace: pvclone
  labels: &labels
    app.kubernetes.io/name: pvclone
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: pvclone
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "localhost/pvclone:dev"
          command: [pvclone-operator, run]
          args:
            - "--image=localhost/pvclone:dev"
            - "--importer-image=localhost/pvclone-importer:dev"
            - --max-clones=16
            - --max-clones-per-node=4
            - --filesystem-overhead-percent=6
            - --certificate-lifetime=24h
            - "--pod-defaults={}"
            - "--log-level=info"
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5, periodSeconds: 3}
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"20m","memory":"64Mi"}}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
