# The image of the operator and the agents. Required.
image: ""
# The image for imports. Default: the image above, with -importer added to its repository.
importerImage: ""
# For every pod. Default: that of Kubernetes.
imagePullPolicy: ""

# Clones that copy at once, and those with a pod on one node.
maxClones: 16
maxClonesPerNode: 4
# Added, with a fixed 64 MiB, to a new Filesystem PVC that is to hold a disk.
filesystemOverheadPercent: 6
# A clone's certificates are renewed halfway through this.
certificateLifetime: 24h
# Let a clone that names no user run as root, if nothing less works and its namespace admits that.
automaticRoot: true
# Hold the operator's own account to pvclone's images and objects, with an admission policy.
operatorPolicy: true
# Further images that the policy admits, for webhooks that inject containers or rewrite images.
allowedImages: []
# Add NetworkPolicies for every clone.
networkPolicy: false
# For every agent's pod, with the fields of a VolumeClone's targetPod.
podDefaults: {}

# Answer CDI's annotations and its VolumeCloneSource, in a cluster without CDI.
cdiApi: false
# BlockDevice and BlockDeviceClaim. This namespace must allow the baseline Pod Security level.
deviceClaims: false
# VolumeFinalizer, with its admission policy.
volumeFinalizers: false
# VolumeMove, with its admission policies. The operator may then evict pods and recreate StatefulSets.
volumeMoves: false

# The operator's own pods. One acts, and any others stand by.
operator:
  replicas: 1
  logLevel: info
  resources:
    requests: {cpu: 20m, memory: 64Mi}
    limits: {memory: 256Mi}
  imagePullSecrets: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
