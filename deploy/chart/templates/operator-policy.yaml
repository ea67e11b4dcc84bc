{{- if ne (toString .Values.operatorPolicy) "false" }}
{{- $images := list .Values.image (include "pvclone.importerImage" .) | concat (.Values.allowedImages | default list) }}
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
    - {name: operator, expression: "request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:pvclone'"}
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
          it.image in {{ toJson $images }} && (it.name != 'pvclone' || !has(it.command)))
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
{{- end }}
