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
  - {apiGroups: [pvclone.io], resources: [volumeclones/status], verbs: [update]}
  - {apiGroups: [pvclone.io], resources: [volumeclonesources, volumeimportsources], verbs: [get]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces, nodes], verbs: [get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [get, list]}
  - {apiGroups: [storage.k8s.io], resources: [csidrivers], verbs: [get]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents], verbs: [get, patch]}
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
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pvclone-operator}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [pods, secrets, services]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [persistentvolumes]}
      - {apiGroups: [networking.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [networkpolicies]}
      - {apiGroups: [snapshot.storage.k8s.io], apiVersions: [v1], operations: [CREATE, DELETE], resources: [volumesnapshots]}
  matchConditions:
    - {name: operator, expression: "request.userInfo.username == 'system:serviceaccount:pvclone:pvclone'"}
  variables:
    - {name: resource, expression: request.resource.resource}
    - {name: isNewPod, expression: "variables.resource == 'pods' && request.operation == 'CREATE'"}
    # A mesh adds containers of its own, and the operator cannot label a namespace.
    - name: hasMesh
      expression: >-
        (has(namespaceObject.metadata.labels) && ['istio-injection', 'istio.io/rev'].exists(key, key in namespaceObject.metadata.labels)) ||
        (has(namespaceObject.metadata.annotations) && 'linkerd.io/inject' in namespaceObject.metadata.annotations)
    - {name: containers, expression: "object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])"}
  validations:
    - expression: request.name.startsWith('pvclone-')
      message: pvclone's operator may touch only objects whose names start with pvclone-
    - expression: >-
        !variables.isNewPod || variables.hasMesh || variables.containers.all(it,
          it.image in ["localhost/pvclone:dev","localhost/pvclone-importer:dev"] && (it.name != 'pvclone' || !has(it.command)))
      message: pvclone's operator may run only its own images; add any that a webhook injects to the chart's allowedImages
    - expression: >-
        !variables.isNewPod || (
          object.spec.?automountServiceAccountToken.orValue(true) == false &&
          object.spec.?serviceAccountName.orValue('default') == 'default' &&
          !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
          !object.spec.?volumes.orValue([]).exists(it, has(it.hostPath)) &&
          !variables.containers.exists(it, it.?securityContext.?privileged.orValue(false)))
      message: pods of pvclone's operator may have no service account, no privileged container and nothing of the host
    - expression: >-
        variables.resource != 'pods' || request.operation != 'UPDATE' ||
        object.spec.containers.map(it, it.image) == oldObject.spec.containers.map(it, it.image)
      message: pvclone's operator may not change a pod's images
    - expression: variables.resource != 'secrets' || request.operation != 'CREATE' || object.type == 'Opaque'
      message: pvclone's operator may create only Opaque Secrets
    - expression: variables.resource != 'persistentvolumes' || (has(object.spec.local) && object.spec.?volumeMode.orValue('') == 'Block')
      message: pvclone's operator may create only local Block PVs
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pvclone-operator}
spec: {policyName: pvclone-operator, validationActions: [Deny]}
