apiVersion: v1
kind: ServiceAccount
metadata: {name: pvclone, namespace: {{ .Release.Namespace }}}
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
  {{- if .Values.cdiApi }}
  - {apiGroups: [cdi.kubevirt.io], resources: [volumeclonesources], verbs: [get]}
  - {apiGroups: [pvclone.io], resources: [volumeimportsources], verbs: [create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [cdi-deployment], verbs: [list]}
  {{- end }}
  {{- if .Values.deviceClaims }}
  - {apiGroups: [pvclone.io], resources: [blockdevices, blockdeviceclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [pvclone.io], resources: [blockdevices/status, blockdeviceclaims/status], verbs: [update]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, create, delete]}
  {{- end }}
  {{- if .Values.volumeFinalizers }}
  - {apiGroups: [pvclone.io], resources: [volumefinalizers], verbs: [get, list, watch, patch]}
  - {apiGroups: [pvclone.io], resources: [volumefinalizers/status], verbs: [update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, create, delete]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list]}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [list]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [pvclone-volume-finalizers]
    verbs: [get]
  {{- end }}
  {{- if .Values.volumeMoves }}
  - {apiGroups: [pvclone.io], resources: [volumemoves], verbs: [get, list, watch, patch]}
  - {apiGroups: [pvclone.io], resources: [volumemoves/status], verbs: [update]}
  - {apiGroups: [""], resources: [namespaces], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, patch, delete, create]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [pvclone-volume-moves]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: pvclone}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: pvclone}
subjects: [{kind: ServiceAccount, name: pvclone, namespace: {{ .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pvclone, namespace: {{ .Release.Namespace }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [pvclone-operator], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pvclone, namespace: {{ .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pvclone}
subjects: [{kind: ServiceAccount, name: pvclone, namespace: {{ .Release.Namespace }}}]
{{- $resources := list "volumeclones" "volumeclonesources" "volumeimportsources" }}
{{- if .Values.deviceClaims }}{{ $resources = append $resources "blockdeviceclaims" }}{{ end }}
{{- if .Values.volumeFinalizers }}{{ $resources = append $resources "volumefinalizers" }}{{ end }}
{{- if .Values.volumeMoves }}{{ $resources = append $resources "volumemoves" }}{{ end }}
{{- range $role, $verbs := dict "view" "[get, list, watch]" "edit" "[create, update, patch, delete, deletecollection]" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pvclone-{{ $role }}
  labels: {rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"}
rules:
  - {apiGroups: [pvclone.io], resources: {{ toJson $resources }}, verbs: {{ $verbs }}}
{{- end }}
