{{- if .Values.volumeFinalizers }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pvclone-volume-finalizers}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pvclone.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [volumefinalizers]}
  matchConditions:
    - {name: spec-changes, expression: "oldObject == null || object.spec != oldObject.spec"}
  validations:
    - expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
      message: the author of a VolumeFinalizer must be allowed to create Jobs in its namespace
      reason: Forbidden
    - expression: authorizer.group('').resource('persistentvolumeclaims').namespace(request.namespace).check('delete').allowed()
      message: the author of a VolumeFinalizer must be allowed to delete PersistentVolumeClaims in its namespace
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pvclone-volume-finalizers}
spec: {policyName: pvclone-volume-finalizers, validationActions: [Deny]}
{{- end }}
