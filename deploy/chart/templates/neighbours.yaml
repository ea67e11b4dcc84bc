{{- if and .Values.cdiApi (not (.Capabilities.APIVersions.Has "cdi.kubevirt.io/v1beta1/VolumeCloneSource")) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeclonesources.cdi.kubevirt.io
  # Once it exists it is no longer rendered, and removing it would remove users' objects.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/compare-options: IgnoreExtraneous
spec:
  group: cdi.kubevirt.io
  names: {kind: VolumeCloneSource, plural: volumeclonesources}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [source]
              properties:
                preallocation: {type: boolean}
                priorityClassName: {type: string}
                source:
                  type: object
                  required: [kind, name]
                  properties:
                    apiGroup: {type: string}
                    kind: {type: string, enum: [PersistentVolumeClaim, VolumeSnapshot]}
                    name: {type: string}
{{- end }}
{{- /* Where Kubernetes' validator of data sources runs, it warns about kinds that nobody registered. */}}
{{- if .Capabilities.APIVersions.Has "populator.storage.k8s.io/v1beta1/VolumePopulator" }}
{{- range list "VolumeCloneSource" "VolumeImportSource" }}
---
apiVersion: populator.storage.k8s.io/v1beta1
kind: VolumePopulator
metadata: {name: pvclone-{{ lower . }}}
sourceKind: {group: pvclone.io, kind: {{ . }}}
{{- end }}
{{- end }}
