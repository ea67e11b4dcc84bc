---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeclones.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: VolumeClone
    plural: volumeclones
    shortNames:
    - vclone
    singular: volumeclone
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source.name
      name: Source
      type: string
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.percent
      name: Percent
      type: integer
    - jsonPath: .status.eta
      name: ETA
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.strategy
      name: Strategy
      priority: 1
      type: string
    - jsonPath: .spec.source.namespace
      name: From
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Fills one PVC with a copy of another PVC, a snapshot or a download.
        properties:
          spec:
            description: What to copy, where to, and how.
            properties:
              activeDeadlineSeconds:
                description: Fail if not done this long after creation, waiting included.
                format: int32
                maximum: 2147483647
                minimum: 1.0
                type: integer
              allowCrashConsistent:
                default: false
                description: >-
                  Copy a source that is in use from a temporary snapshot, as if its writer had
                  crashed.
                type: boolean
              backoffLimit:
                default: 6
                description: How often a pod may fail or be lost. Each retry resumes.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              bandwidthLimit:
                description: Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit.
                pattern: ^[0-9]{1,15}(\.[0-9]{1,9})?([kKMGT]i?)?(B|bit)?$
                type: string
              bestEffortMetadata:
                default: false
                description: >-
                  Go on where an owner, mode, time or xattr cannot be kept, and count it in the
                  status.
                type: boolean
              digestChecksum:
                description: >-
                  The checksum under the digest. xxh3, the default, catches accidents, and sha256
                  forgery too.
                enum:
                - xxh3
                - sha256
                type: string
              imageOnly:
                default: false
                description: From Filesystem to Block, leave behind all but disk.img.
                type: boolean
              keepPods:
                default: false
                description: >-
                  Keep this namespace's finished pods, for their logs, until the VolumeClone is
                  deleted.
                type: boolean
              live:
                description: |-
                  Copy a source that is in use, in rounds. Follow keeps the target close behind it. Finish does
                  so until no pod can write to the source, and then makes the last round.
                enum:
                - Follow
                - Finish
                type: string
              networkPolicy:
                default: false
                description: >-
                  Add NetworkPolicies that let the two pods talk, for namespaces that deny by
                  default.
                type: boolean
              overwrite:
                default: false
                description: Re-sync a PVC that exists, deleting what the source lacks. Immutable.
                type: boolean
              preallocate:
                default: false
                description: Leave the target fully allocated.
                type: boolean
              skipFree:
                default: false
                description: Leave out what the filesystems, LVM and swap areas inside a disk do not use.
                type: boolean
              source:
                description: What to copy. It is only ever read. Immutable.
                properties:
                  kind:
                    default: PersistentVolumeClaim
                    description: What the name names.
                    enum:
                    - PersistentVolumeClaim
                    - VolumeSnapshot
                    - VolumeImportSource
                    type: string
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: "Default: this namespace. Another needs the annotation pvclone.io/allow-clone-to."
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              sourcePod:
                description: The pod that reads. Ignored for a source in another namespace.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              strategy:
                default: copy
                description: "Who copies: the agents, the storage, or with auto whichever suits. Immutable."
                enum:
                - auto
                - copy
                - csi-clone
                - snapshot
                type: string
              target:
                description: The PVC to fill, in this namespace. Immutable.
                properties:
                  accessModes:
                    description: "Default: the source's."
                    items:
                      pattern: ^(ReadWrite(Once|OncePod|Many)|ReadOnlyMany)$
                      type: string
                    maxItems: 3
                    minItems: 1
                    type: array
                  annotations:
                    additionalProperties:
                      type: string
                    description: "Default: none."
                    maxProperties: 64
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: "Default: none."
                    maxProperties: 64
                    type: object
                  name:
                    description: >-
                      Its name. The other fields shape a new PVC. One that exists must have that
                      class, size and modes.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  size:
                    description: "Default: the source's capacity, and room for the filesystem from Block to Filesystem."
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: "Default: the source's."
                    maxLength: 253
                    pattern: ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?$
                    type: string
                  volumeAttributesClassName:
                    description: "Default: none."
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  volumeMode:
                    description: "Default: the source's."
                    enum:
                    - Filesystem
                    - Block
                    type: string
                required:
                - name
                type: object
              targetPod:
                description: The pod that writes.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              ttlSecondsAfterFinished:
                description: Delete the VolumeClone this long after it has finished.
                format: int32
                maximum: 2147483647
                minimum: 0.0
                type: integer
              verify:
                default: false
                description: Read the volumes again, and compare, before reporting success.
                type: boolean
            required:
            - source
            - target
            type: object
            x-kubernetes-validations:
            - message: source is immutable; create another VolumeClone
              rule: self.source == oldSelf.source
            - message: target is immutable; create another VolumeClone
              rule: self.target == oldSelf.target
            - message: overwrite is immutable; create another VolumeClone
              rule: self.overwrite == oldSelf.overwrite
            - message: strategy is immutable; create another VolumeClone
              rule: self.strategy == oldSelf.strategy
            - message: live needs the strategy copy, and a source that is a PVC and names no namespace
              rule: "!has(self.live) || (self.strategy == 'copy' && self.source.kind == 'PersistentVolumeClaim' && !has(self.source.__namespace__))"
          status:
            description: How far the clone has got.
            properties:
              bytesPerSecond:
                description: The rate over the last few seconds.
                format: int64
                type: integer
              completionTime:
                description: When it succeeded or failed.
                format: date-time
                type: string
              conditions:
                description: Complete or Failed, as in a Job.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              digest:
                description: >-
                  What `pvclone digest --check` accepts for the target. The storage's own clones
                  have none.
                type: string
              doneBytes:
                description: How much of it the target has taken.
                format: int64
                type: integer
              eta:
                description: The time left at that rate, such as 4m 10s.
                type: string
              message:
                description: The cause, and the remedy.
                type: string
              notKept:
                additionalProperties:
                  format: int64
                  type: integer
                description: How many entries lost each kind of metadata.
                type: object
              notes:
                description: Anything else to know about the copy.
                items:
                  type: string
                type: array
              percent:
                description: 100 only when the copy is durable.
                format: int64
                type: integer
              phase:
                default: Pending
                description: Succeeded and Failed are final.
                enum:
                - Pending
                - Waiting
                - Copying
                - Verifying
                - Succeeded
                - Failed
                type: string
              queuePosition:
                description: The place in the queue at the last reconcile, from 1.
                format: int64
                type: integer
              reason:
                description: One word for the cause of the phase.
                type: string
              record:
                default: {}
                description: The operator's own notes. Programs should not read them.
                properties:
                  cpuLimitMillis:
                    description: The CPU limit that a quota asks for, in thousandths.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  evictions:
                    description: How often a pod was evicted.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  filled:
                    type: boolean
                  needsTwoPods:
                    description: One pod could not get both volumes.
                    type: boolean
                  notBefore:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  pass:
                    properties:
                      address:
                        type: string
                      certified:
                        description: >-
                          Time is a wrapper around time.Time which supports correct marshaling to YAML
                          and JSON.  Wrappers are provided for many of the factory methods that the time
                          package offers.
                        format: date-time
                        type: string
                      crashConsistent:
                        type: boolean
                      ended:
                        description: >-
                          Time is a wrapper around time.Time which supports correct marshaling to YAML
                          and JSON.  Wrappers are provided for many of the factory methods that the time
                          package offers.
                        format: date-time
                        type: string
                      importGeneration:
                        format: int64
                        type: integer
                      launched:
                        type: boolean
                      podsRevision:
                        format: int64
                        type: integer
                      sampled:
                        description: MicroTime is version of Time with microsecond level precision.
                        format: date-time
                        type: string
                      since:
                        description: >-
                          Time is a wrapper around time.Time which supports correct marshaling to YAML
                          and JSON.  Wrappers are provided for many of the factory methods that the time
                          package offers.
                        format: date-time
                        type: string
                      void:
                        type: string
                    type: object
                  requeued:
                    description: When the clone gave up its place in the queue.
                    format: date-time
                    type: string
                  requeues:
                    description: How often it has.
                    format: int32
                    maximum: 2147483647
                    minimum: -2147483648
                    type: integer
                  scratch:
                    description: The import needs scratch space.
                    type: boolean
                  sourceUid:
                    description: A new source of the same name is not this clone's.
                    type: string
                  targetIsBlank:
                    description: An agent has found the target empty.
                    type: boolean
                  targetIsNew:
                    description: This clone has created the target, in a class that makes new volumes.
                    type: boolean
                  targetUid:
                    description: The same for the target.
                    type: string
                  targetUsed:
                    description: Another pod has used the target, or may have.
                    type: boolean
                  users:
                    description: Whom the agents run as.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volume:
                    type: string
                type: object
              retries:
                default: 0
                description: How many failures have counted against backoffLimit.
                format: int32
                maximum: 2147483647
                minimum: -2147483648
                type: integer
              reusedBytes:
                description: How much of the data the target held already.
                format: int64
                type: integer
              stage:
                description: What the operator is doing. Programs should not read it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              strategy:
                description: The strategy in use. With auto it becomes copy if the driver will not clone.
                enum:
                - auto
                - copy
                - csi-clone
                - snapshot
                type: string
              strategyReason:
                description: Why auto chose to copy.
                type: string
              suggestions:
                description: The remedies of the message that are fields to set. Any one will do.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              totalBytes:
                description: What the source has allocated.
                format: int64
                type: integer
              wireBytes:
                description: What the last attempt sent and received. One pod sends nothing.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: VolumeClone
        type: object
        x-kubernetes-validations:
        - message: >-
            overwrite excludes ttlSecondsAfterFinished, since a recreated VolumeClone could
            overwrite again
          rule: "!(self.spec.overwrite && has(self.spec.ttlSecondsAfterFinished)) || has(self.metadata.generateName)"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeclonesources.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: VolumeCloneSource
    plural: volumeclonesources
    singular: volumeclonesource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.source.kind
      name: Kind
      type: string
    - jsonPath: .spec.source.name
      name: Source
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A PVC or snapshot that new PVCs can name in their dataSourceRef.
        properties:
          spec:
            description: What to copy, and how.
            properties:
              activeDeadlineSeconds:
                description: Fail if not done this long after creation, waiting included.
                format: int32
                maximum: 2147483647
                minimum: 1.0
                type: integer
              allowCrashConsistent:
                default: false
                description: >-
                  Copy a source that is in use from a temporary snapshot, as if its writer had
                  crashed.
                type: boolean
              backoffLimit:
                default: 6
                description: How often a pod may fail or be lost. Each retry resumes.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              bandwidthLimit:
                description: Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit.
                pattern: ^[0-9]{1,15}(\.[0-9]{1,9})?([kKMGT]i?)?(B|bit)?$
                type: string
              bestEffortMetadata:
                default: false
                description: >-
                  Go on where an owner, mode, time or xattr cannot be kept, and count it in the
                  status.
                type: boolean
              digestChecksum:
                description: >-
                  The checksum under the digest. xxh3, the default, catches accidents, and sha256
                  forgery too.
                enum:
                - xxh3
                - sha256
                type: string
              imageOnly:
                default: false
                description: From Filesystem to Block, leave behind all but disk.img.
                type: boolean
              networkPolicy:
                default: false
                description: >-
                  Add NetworkPolicies that let the two pods talk, for namespaces that deny by
                  default.
                type: boolean
              preallocate:
                default: false
                description: Leave the target fully allocated.
                type: boolean
              skipFree:
                default: false
                description: Leave out what the filesystems, LVM and swap areas inside a disk do not use.
                type: boolean
              source:
                description: What to copy. It is only ever read.
                properties:
                  kind:
                    default: PersistentVolumeClaim
                    description: What the name names.
                    enum:
                    - PersistentVolumeClaim
                    - VolumeSnapshot
                    - VolumeImportSource
                    type: string
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: "Default: this namespace. Another needs the annotation pvclone.io/allow-clone-to."
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              sourcePod:
                description: The pod that reads. Ignored for a source in another namespace.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              strategy:
                default: auto
                description: "Who copies: the agents, the storage, or with auto whichever suits."
                enum:
                - auto
                - copy
                - csi-clone
                - snapshot
                type: string
              targetPod:
                description: The pod that writes.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              verify:
                default: false
                description: Read the volumes again, and compare, before reporting success.
                type: boolean
            required:
            - source
            type: object
        required:
        - spec
        title: VolumeCloneSource
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeimportsources.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: VolumeImportSource
    plural: volumeimportsources
    singular: volumeimportsource
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.content
      name: Content
      type: string
    - jsonPath: .spec.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A disk image or archive that new PVCs can name in their dataSourceRef.
        properties:
          spec:
            description: >-
              What to download. The options from digestChecksum on apply to PVCs that name
              this object.
            properties:
              activeDeadlineSeconds:
                description: Fail if not done this long after creation, waiting included.
                format: int32
                maximum: 2147483647
                minimum: 1.0
                type: integer
              architecture:
                description: "Which image of a multi-architecture index to take, such as arm64. Default: the node's."
                maxLength: 63
                type: string
              backoffLimit:
                default: 6
                description: How often a pod may fail or be lost. Each retry resumes.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              bestEffortMetadata:
                default: false
                description: >-
                  Go on where an owner, mode, time or xattr cannot be kept, and count it in the
                  status.
                type: boolean
              caConfigMap:
                description: A ConfigMap of PEM certificates to trust beside the system's.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              checksum:
                description: ALGORITHM:HEX over the bytes as downloaded. A mismatch is final.
                pattern: ^(md5|sha1|sha256|sha512):[0-9a-fA-F]{32,128}$
                type: string
              content:
                default: auto
                description: >-
                  What the download is. auto extracts what looks like tar, and raw writes any
                  bytes as they are.
                enum:
                - auto
                - image
                - archive
                - raw
                type: string
              credentialsSecret:
                description: |-
                  A Secret with accessKeyId and secretKey: a user and password, or an S3 key. A temporary S3
                  key also has sessionToken.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              digestChecksum:
                description: >-
                  The checksum under the digest. xxh3, the default, catches accidents, and sha256
                  forgery too.
                enum:
                - xxh3
                - sha256
                type: string
              insecureSkipVerify:
                description: Accept any certificate, and a registry without TLS. Not for S3.
                type: boolean
              member:
                description: >-
                  The file in an archive or a container image that is the disk, if there are
                  several.
                maxLength: 4096
                type: string
              preallocate:
                default: false
                description: Leave the target fully allocated.
                type: boolean
              pullSecret:
                description: An image pull Secret, for a docker:// URL.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              s3Endpoint:
                description: "The server for an s3:// URL. Default: Amazon's."
                maxLength: 2048
                pattern: ^(https?|s3)://[^\s]+$
                type: string
              s3Region:
                description: The region for an s3:// URL.
                maxLength: 63
                type: string
              scratchStorageClassName:
                description: "The class of the scratch volume for an image that must be converted. Default: the target's."
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              targetPod:
                description: The pod that writes.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              url:
                description: |-
                  http://, https://, s3://BUCKET/KEY or docker://REGISTRY/NAME:TAG. Whoever can read pods here
                  can read it.
                maxLength: 8192
                pattern: ^(https?|s3|docker)://[^\s]+$
                type: string
              verify:
                default: false
                description: Read the volumes again, and compare, before reporting success.
                type: boolean
            required:
            - url
            type: object
        required:
        - spec
        title: VolumeImportSource
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blockdevices.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: BlockDevice
    plural: blockdevices
    singular: blockdevice
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .spec.sizeBytes
      name: Bytes
      type: integer
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.claim.name
      name: Claim
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A whole disk that may be claimed, and is zeroed after each claim.
        properties:
          spec:
            description: The disk, as `pvclone devices --manifests NODE` prints it.
            properties:
              acceptExistingData:
                default: false
                description: >-
                  Offer it although it holds data, which the first claim can then read and
                  destroy.
                type: boolean
              allowedNamespaces:
                default: []
                description: The namespaces that may claim it, or "*".
                items:
                  type: string
                maxItems: 1000
                type: array
              identity:
                description: Its WWID or serial number. A disk with another is never wiped. Immutable.
                maxLength: 1024
                minLength: 1
                type: string
              nodeName:
                description: The node that has the disk. Immutable.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              path:
                description: Its path on that node; best one that outlasts a reboot. Immutable.
                maxLength: 1024
                pattern: ^/dev/.+$
                type: string
              sizeBytes:
                description: Its exact size. A disk with another is never wiped. Immutable.
                format: int64
                minimum: 1.0
                type: integer
            required:
            - identity
            - nodeName
            - path
            - sizeBytes
            type: object
            x-kubernetes-validations:
            - message: nodeName, path, identity and sizeBytes are immutable; create another BlockDevice
              rule: >-
                self.nodeName == oldSelf.nodeName && self.path == oldSelf.path && self.identity
                == oldSelf.identity && self.sizeBytes == oldSelf.sizeBytes
          status:
            description: Whether the disk is free.
            properties:
              awaitsCheck:
                description: Its identity must be checked again before its claim gets it.
                type: boolean
              claim:
                description: The claim that has it.
                properties:
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                  uid:
                    description: Its UID.
                    type: string
                required:
                - name
                - namespace
                - uid
                type: object
              cleared:
                description: The check or the wipe has passed, and its pod is being removed.
                type: boolean
              holds:
                description: What the check found on it.
                type: string
              message:
                description: The cause, and the remedy.
                type: string
              observedGeneration:
                description: The generation that this status is about.
                format: int64
                type: integer
              phase:
                default: Checking
                description: >-
                  Checking until it has been found on its node and may be offered; Released until
                  it is wiped.
                enum:
                - Checking
                - Unclaimed
                - Claimed
                - Released
                type: string
              reason:
                description: One word for what holds it up.
                type: string
              retryTime:
                description: >-
                  When a check or wipe that failed is tried again. Changing the spec does so at
                  once.
                format: date-time
                type: string
            type: object
        required:
        - spec
        title: BlockDevice
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blockdeviceclaims.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: BlockDeviceClaim
    plural: blockdeviceclaims
    singular: blockdeviceclaim
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.deviceName
      name: Device
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Takes a BlockDevice, and yields a Block PersistentVolumeClaim of the same name.
        properties:
          spec:
            description: >-
              Which disk is wanted. Of those that meet every field, the smallest is taken.
              Immutable.
            properties:
              capacity:
                description: At least this size.
                pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]|[eE][0-9]{1,2})?$
                x-kubernetes-int-or-string: true
              deviceName:
                description: This BlockDevice only.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              nodeName:
                description: On this node.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              selector:
                description: With these labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
            type: object
            x-kubernetes-validations:
            - message: the spec is immutable; create another BlockDeviceClaim
              rule: self == oldSelf
          status:
            description: Whether the claim has a disk.
            properties:
              deviceName:
                description: The BlockDevice that it has.
                type: string
              message:
                description: The cause, and the remedy.
                type: string
              phase:
                default: Pending
                description: Bound once its PersistentVolumeClaim can be used.
                enum:
                - Pending
                - Bound
                type: string
              reason:
                description: One word for what holds it up.
                type: string
            type: object
        required:
        - spec
        title: BlockDeviceClaim
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumefinalizers.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: VolumeFinalizer
    plural: volumefinalizers
    singular: volumefinalizer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.held
      name: Claims
      type: integer
    - jsonPath: .spec.dryRun
      name: Dry run
      type: boolean
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Runs a last step on PVCs whose pods have finished, and then deletes those PVCs.
        properties:
          spec:
            description: Which PVCs, and what to do before each is deleted.
            properties:
              archive:
                description: The last step as a verified clone.
                properties:
                  sourcePod:
                    description: The pod that reads.
                    properties:
                      affinity:
                        description: As in a pod. The operator adds its own terms.
                        properties:
                          nodeAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                        maxProperties: 4
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                            sidecar.istio.io/inject, linkerd.io/inject are passed on
                          rule: >-
                            self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                            "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                      imagePullSecrets:
                        description: As in a pod.
                        items:
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: As in a pod.
                        type: object
                      priorityClassName:
                        description: As in a pod.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      resources:
                        description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      runAsGroup:
                        description: "The group. Default: the user's number."
                        format: int32
                        maximum: 2147483647
                        minimum: 0.0
                        type: integer
                      runAsRoot:
                        description: >-
                          Run as root with few capabilities, to keep mixed owners or open a device. Needs
                          the baseline level.
                        type: boolean
                      runAsUser:
                        description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                        format: int32
                        maximum: 2147483647
                        minimum: 1.0
                        type: integer
                      tolerations:
                        description: As in a pod.
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            operator:
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: set runAsRoot or runAsUser, not both
                      rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
                  storageClassName:
                    description: The class of the archive PVCs.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  targetPod:
                    description: The pod that writes.
                    properties:
                      affinity:
                        description: As in a pod. The operator adds its own terms.
                        properties:
                          nodeAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      maximum: 2147483647
                                      minimum: -2147483648
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      annotations:
                        additionalProperties:
                          type: string
                        description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                        maxProperties: 4
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                            sidecar.istio.io/inject, linkerd.io/inject are passed on
                          rule: >-
                            self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                            "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                      imagePullSecrets:
                        description: As in a pod.
                        items:
                          properties:
                            name:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: As in a pod.
                        type: object
                      priorityClassName:
                        description: As in a pod.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      resources:
                        description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      runAsGroup:
                        description: "The group. Default: the user's number."
                        format: int32
                        maximum: 2147483647
                        minimum: 0.0
                        type: integer
                      runAsRoot:
                        description: >-
                          Run as root with few capabilities, to keep mixed owners or open a device. Needs
                          the baseline level.
                        type: boolean
                      runAsUser:
                        description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                        format: int32
                        maximum: 2147483647
                        minimum: 1.0
                        type: integer
                      tolerations:
                        description: As in a pod.
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            operator:
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: set runAsRoot or runAsUser, not both
                      rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
                required:
                - storageClassName
                type: object
              dryRun:
                default: false
                description: Only say in the status what would be done.
                type: boolean
              gracePeriodSeconds:
                default: 300
                description: How long a PVC must have been without a pod.
                format: int32
                maximum: 2147483647
                minimum: 0.0
                type: integer
              job:
                description: The last step as a Job.
                properties:
                  env:
                    description: Added to each container.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  mountPath:
                    default: /data
                    description: Where each container finds the PVC, as a directory or a device.
                    maxLength: 1024
                    pattern: ^/.+$
                    type: string
                  spec:
                    description: >-
                      A Job's spec. Each container also gets CLAIM_NAME, CLAIM_NAMESPACE and
                      CLAIM_PATH.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  volumeMounts:
                    description: Added to each container.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                  volumes:
                    description: Added to the pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    maxItems: 64
                    type: array
                required:
                - spec
                type: object
              selector:
                description: The PVCs of this namespace to hold.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
            required:
            - selector
            type: object
            x-kubernetes-validations:
            - message: set either job or archive
              rule: has(self.job) != has(self.archive)
            - message: an empty selector would take every PVC; name a label
              rule: >-
                (has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0) ||
                (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)
          status:
            description: Where each PVC stands.
            properties:
              claims:
                default: []
                description: Up to 100 of the PVCs, failures first.
                items:
                  properties:
                    message:
                      description: The cause, and the remedy.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    reason:
                      description: One word for where it stands.
                      type: string
                  required:
                  - message
                  - name
                  - reason
                  type: object
                type: array
              held:
                default: 0
                description: How many PVCs it has selected.
                format: int64
                type: integer
              message:
                description: Why nothing is being done, if that is so.
                type: string
            type: object
        required:
        - spec
        title: VolumeFinalizer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.pvclone.io
spec:
  group: pvclone.io
  names:
    categories:
    - pvclone
    kind: VolumeMove
    plural: volumemoves
    shortNames:
    - vmove
    singular: volumemove
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.subject.kind
      name: Kind
      type: string
    - jsonPath: .spec.subject.name
      name: Subject
      type: string
    - jsonPath: .spec.to.storageClassName
      name: Class
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.stage.name
      name: Stage
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Gives PVCs new volumes under the same names, and stops their pods only briefly.
        properties:
          spec:
            description: Whose PVCs to move, and to what storage.
            properties:
              activeDeadlineSeconds:
                description: Fail if not done this long after creation, waiting included.
                format: int32
                maximum: 2147483647
                minimum: 1.0
                type: integer
              backoffLimit:
                default: 6
                description: How often a pod may fail or be lost. Each retry resumes.
                format: int32
                maximum: 1000000.0
                minimum: 0.0
                type: integer
              bandwidthLimit:
                description: >-
                  Bytes a second, such as 50M or 1.5Gi; or bits, such as 500Mbit. It holds for
                  the last round too.
                pattern: ^[0-9]{1,15}(\.[0-9]{1,9})?([kKMGT]i?)?(B|bit)?$
                type: string
              bestEffortMetadata:
                default: false
                description: >-
                  Go on where an owner, mode, time or xattr cannot be kept, and count it in the
                  status.
                type: boolean
              digestChecksum:
                description: >-
                  The checksum under the digest. xxh3, the default, catches accidents, and sha256
                  forgery too.
                enum:
                - xxh3
                - sha256
                type: string
              networkPolicy:
                default: false
                description: Add NetworkPolicies that let two pods talk, for namespaces that deny by default.
                type: boolean
              preallocate:
                default: false
                description: Leave the target fully allocated.
                type: boolean
              prepare:
                default: false
                description: Stay in live rounds, and stop no pod, until this is set to false.
                type: boolean
              sourcePod:
                description: The pod that reads.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              subject:
                description: A PVC, or the workload whose PVCs are moved, in this namespace. Immutable.
                properties:
                  kind:
                    default: PersistentVolumeClaim
                    description: What the name names.
                    enum:
                    - PersistentVolumeClaim
                    - StatefulSet
                    - Deployment
                    type: string
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  only:
                    description: "Only these claim templates of a StatefulSet, or these PVCs of a Deployment. Default: all."
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                required:
                - name
                type: object
              targetPod:
                description: The pod that writes.
                properties:
                  affinity:
                    description: As in a pod. The operator adds its own terms.
                    properties:
                      nodeAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                preference:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            properties:
                              nodeSelectorTerms:
                                items:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchFields:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                  type: object
                                type: array
                            required:
                            - nodeSelectorTerms
                            type: object
                        type: object
                      podAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                      podAntiAffinity:
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                podAffinityTerm:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  format: int32
                                  maximum: 2147483647
                                  minimum: -2147483648
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                          requiredDuringSchedulingIgnoredDuringExecution:
                            items:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  type: object
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: Multus, Istio and Linkerd annotations. Sidecars are off unless asked for here.
                    maxProperties: 4
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        only k8s.v1.cni.cncf.io/networks, v1.multus-cni.io/default-network,
                        sidecar.istio.io/inject, linkerd.io/inject are passed on
                      rule: >-
                        self.all(key, key in ["k8s.v1.cni.cncf.io/networks",
                        "v1.multus-cni.io/default-network", "sidecar.istio.io/inject", "linkerd.io/inject"])
                  imagePullSecrets:
                    description: As in a pod.
                    items:
                      properties:
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: As in a pod.
                    type: object
                  priorityClassName:
                    description: As in a pod.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  resources:
                    description: "As in a container. Default: requests of 100m and 64Mi, and a memory limit of 600M."
                    properties:
                      claims:
                        items:
                          properties:
                            name:
                              type: string
                            request:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                  runAsGroup:
                    description: "The group. Default: the user's number."
                    format: int32
                    maximum: 2147483647
                    minimum: 0.0
                    type: integer
                  runAsRoot:
                    description: >-
                      Run as root with few capabilities, to keep mixed owners or open a device. Needs
                      the baseline level.
                    type: boolean
                  runAsUser:
                    description: "The user. Default: the files' owner, or root if there are several and that is allowed."
                    format: int32
                    maximum: 2147483647
                    minimum: 1.0
                    type: integer
                  tolerations:
                    description: As in a pod.
                    items:
                      properties:
                        effect:
                          type: string
                        key:
                          type: string
                        operator:
                          type: string
                        tolerationSeconds:
                          format: int64
                          type: integer
                        value:
                          type: string
                      type: object
                    type: array
                type: object
                x-kubernetes-validations:
                - message: set runAsRoot or runAsUser, not both
                  rule: "!(has(self.runAsRoot) && self.runAsRoot && has(self.runAsUser))"
              to:
                description: What the new volumes are to be. A PVC that is so already stays. Immutable.
                properties:
                  accessModes:
                    description: "Default: each PVC's own, without ReadOnlyMany."
                    items:
                      pattern: ^(ReadWrite(Once|OncePod|Many)|ReadOnlyMany)$
                      type: string
                    maxItems: 3
                    minItems: 1
                    type: array
                  size:
                    description: "Default: each PVC's own. A Filesystem PVC may shrink, if its files fit."
                    pattern: ^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]|[eE][0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  storageClassName:
                    description: "Default: each PVC's own."
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                type: object
              verify:
                default: false
                description: Read the volumes again, and compare, before reporting success.
                type: boolean
            required:
            - subject
            - to
            type: object
            x-kubernetes-validations:
            - message: subject is immutable; create another VolumeMove
              rule: self.subject == oldSelf.subject
            - message: to is immutable; create another VolumeMove
              rule: self.to == oldSelf.to
            - message: set to.storageClassName or to.size
              rule: has(self.to.storageClassName) || has(self.to.size)
          status:
            description: How far the move has got.
            properties:
              completionTime:
                description: When it succeeded or failed.
                format: date-time
                type: string
              conditions:
                description: Prepared while the phase is that, and in the end Complete or Failed.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              message:
                description: The cause, and the remedy.
                type: string
              percent:
                description: Of the first copy of the PVC that the message names.
                format: int64
                type: integer
              phase:
                default: Pending
                description: >-
                  Pods are down only while it is Switching, or Waiting in a switch. Succeeded and
                  Failed are final.
                enum:
                - Pending
                - Waiting
                - Copying
                - Prepared
                - Switching
                - Succeeded
                - Failed
                type: string
              reason:
                description: One word for the cause of the phase.
                type: string
              stage:
                description: What the operator is doing. Programs should not read it.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              suggestions:
                description: The remedies of the message that are fields to set. Any one will do.
                items:
                  additionalProperties:
                    type: string
                  type: object
                type: array
              templateUpdated:
                description: >-
                  Whether the StatefulSet's claim templates name the new storage, once that has
                  been tried.
                type: boolean
              volumes:
                default: []
                description: The PVCs, in the order in which they are moved.
                items:
                  properties:
                    digest:
                      description: >-
                        What `pvclone digest --check` accepted for both volumes when the pods were
                        stopped.
                      type: string
                    downtimeSeconds:
                      description: >-
                        From when its pods were told to stop until one was Ready again, or could start
                        again.
                      format: double
                      type: number
                    interruptions:
                      default: 0
                      description: How often its pods were stopped and then put back on the old PV.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    isCopiedLive:
                      description: False for a ReadWriteOncePod PVC, whose pod is down for the whole copy.
                      type: boolean
                    name:
                      description: The PVC's name.
                      type: string
                    newVolume:
                      description: The PV that it has, once it is moved.
                      type: string
                    notes:
                      description: Anything else to know about the copy.
                      items:
                        type: string
                      type: array
                    oldVolume:
                      description: >-
                        The PV that it had. After the move that is kept, whatever its reclaim policy
                        was.
                      type: string
                    outdatedCopies:
                      default: 0
                      description: How many finished copies were outdated before they could be used.
                      format: int32
                      maximum: 2147483647
                      minimum: -2147483648
                      type: integer
                    vanishedWriter:
                      description: The latest pod that was removed by force. Programs should not read it.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    wasDeleted:
                      description: The StatefulSet was scaled down during the move, and has deleted this PVC.
                      type: boolean
                  required:
                  - isCopiedLive
                  - name
                  - oldVolume
                  type: object
                type: array
            type: object
        required:
        - spec
        title: VolumeMove
        type: object
    served: true
    storage: true
    subresources:
      status: {}
