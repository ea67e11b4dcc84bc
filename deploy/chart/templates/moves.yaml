{{- if .Values.volumeMoves }}
{{- $operator := printf "system:serviceaccount:%s:pvclone" .Release.Namespace }}
# The operator acts with its own rights, so the author of a move must have them too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pvclone-volume-moves}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [pvclone.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [volumemoves]}
  matchConditions:
    - {name: spec-changes, expression: "oldObject == null || object.spec != oldObject.spec"}
  variables:
    - {name: subject, expression: object.spec.subject}
    - {name: isPvc, expression: "variables.subject.kind == 'PersistentVolumeClaim'"}
    - {name: pvcs, expression: "authorizer.group('').resource('persistentvolumeclaims').namespace(request.namespace)"}
    - {name: sets, expression: "authorizer.group('apps').resource('statefulsets').namespace(request.namespace)"}
    - {name: deployments, expression: "authorizer.group('apps').resource('deployments').namespace(request.namespace)"}
  validations:
    - expression: "variables.pvcs.name(variables.isPvc ? variables.subject.name : '').check('delete').allowed()"
      message: the author of a VolumeMove must be allowed to delete its PersistentVolumeClaims
      reason: Forbidden
    - expression: variables.pvcs.check('create').allowed()
      message: the author of a VolumeMove must be allowed to create PersistentVolumeClaims in its namespace
      reason: Forbidden
    # The pods of a PVC may turn out to be those of any StatefulSet or Deployment.
    - expression: >-
        variables.subject.kind == 'Deployment' ||
        variables.sets.name(variables.isPvc ? '' : variables.subject.name).check('update').allowed()
      message: the author of a VolumeMove must be allowed to update the StatefulSet whose pods it stops, and for a PVC any
      reason: Forbidden
    - expression: >-
        variables.subject.kind == 'StatefulSet' ||
        variables.deployments.name(variables.isPvc ? '' : variables.subject.name).check('update').allowed()
      message: the author of a VolumeMove must be allowed to update the Deployment whose pods it stops, and for a PVC any
      reason: Forbidden
    - expression: variables.subject.kind != 'StatefulSet' || variables.sets.name(variables.subject.name).check('delete').allowed()
      message: the author of a VolumeMove must be allowed to delete its StatefulSet, which is created again
      reason: Forbidden
    - expression: variables.subject.kind != 'StatefulSet' || variables.sets.check('create').allowed()
      message: the author of a VolumeMove must be allowed to create StatefulSets in its namespace
      reason: Forbidden
---
# Keeps others from the PVCs that a move has listed in annotations of their namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pvclone-move-guard}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions: [{key: pvclone.io/moving, operator: Exists}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [persistentvolumeclaims]}
  variables:
    - name: notes
      expression: "has(namespaceObject.metadata.annotations) ? namespaceObject.metadata.annotations : {}"
    - {name: held, expression: "variables.notes.filter(key, key.startsWith('held.pvclone.io/')).map(key, variables.notes[key])"}
    - {name: guarded, expression: "variables.notes.filter(key, key.startsWith('guarded.pvclone.io/')).map(key, variables.notes[key].split(','))"}
    - {name: isPod, expression: "request.resource.resource == 'pods'"}
    - {name: isNew, expression: "request.operation == 'CREATE'"}
    - {name: name, expression: "variables.isNew ? request.name : oldObject.metadata.name"}
    # A StatefulSet that is scaled down has a PVC deleted by giving it to the pod.
    - {name: goesWithPod, expression: "!variables.isNew && oldObject.metadata.?ownerReferences.orValue([]).exists(it, it.kind == 'Pod')"}
    # The operator finds out whether this policy is in force by asking for a PVC without the annotation.
    - name: isOperator
      expression: >-
        request.userInfo.username == '{{ $operator }}' && (variables.isPod || !variables.isNew ||
          (has(object.metadata.annotations) && 'pvclone.io/moved-by' in object.metadata.annotations))
  validations:
    - expression: >-
        size(variables.held) == 0 || variables.isOperator || !variables.isNew || !(variables.isPod
          ? has(object.spec.volumes) && object.spec.volumes.exists(it,
              has(it.persistentVolumeClaim) && it.persistentVolumeClaim.claimName in variables.held)
          : variables.name in variables.held)
      message: pvclone is switching this PVC to its new volume, and will then admit pods again; see `kubectl get volumemoves`
      reason: Forbidden
    - expression: >-
        variables.isPod || variables.isOperator || variables.goesWithPod ||
        has(namespaceObject.metadata.deletionTimestamp) || !variables.guarded.exists(list, variables.name in list)
      message: pvclone is moving this PVC; wait for the move that `kubectl get volumemoves` shows, or delete that first
      reason: Forbidden
---
# The right to patch namespaces and workloads is only for pvclone's own annotations. A move's status
# says what the operator is to create, so nobody else may write it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pvclone-move-rights}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [statefulsets, replicasets]}
      - {apiGroups: [pvclone.io], apiVersions: ["*"], operations: [UPDATE], resources: [volumemoves/status]}
  matchConditions:
    - name: operator-or-status
      expression: "(request.userInfo.username == '{{ $operator }}') != (request.resource.group == 'pvclone.io')"
  variables:
    - {name: annotations, expression: "[object, oldObject].map(it, it.metadata.?annotations.orValue({}))"}
    - {name: labels, expression: "[object, oldObject].map(it, it.metadata.?labels.orValue({}))"}
  validations:
    - expression: request.resource.group != 'pvclone.io'
      message: only pvclone's operator may write a VolumeMove's status
    - expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.annotations, variables.labels].all(pair, pair.all(side, side.all(key,
          key.matches('^((held|guarded)[.]pvclone[.]io/.+|pvclone[.]io/(moving|wake-up))$') || pair[0][?key] == pair[1][?key])))
      message: pvclone's operator may change only its own annotations and labels on a namespace or a workload
{{- range list "pvclone-volume-moves" "pvclone-move-guard" "pvclone-move-rights" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ . }}}
spec: {policyName: {{ . }}, validationActions: [Deny]}
{{- end }}
{{- end }}
