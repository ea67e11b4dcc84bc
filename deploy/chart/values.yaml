# The image of the operator and the agents. Required.
image: ""
# The image for imports. Default: the image above, with -importer added to its repository.
importerImage: ""
# For every pod. Default: that of Kubernetes.
imagePullPolicy: ""

# Clones that copy at once, and those with a pod on one node.
maxClones: 16
maxClonesPerNode: 4
# Added, with a fixed 64 MiB, to a new Filesystem claim that is to hold a disk.
filesystemOverheadPercent: 6
# A clone's certificates are renewed halfway through this.
certificateLifetime: 24h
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
