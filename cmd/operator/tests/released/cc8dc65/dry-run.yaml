apiVersion: pvclone.io/v1alpha1
kind: VolumeClone
metadata:
  generateName: copy-
  namespace: here
spec:
  overwrite: true
  source:
    name: golden
    namespace: other
  sourcePod:
    runAsUser: 26
  strategy: csi-clone
  target:
    name: copy
    size: 20Gi
    storageClassName: fast
    volumeMode: Block
  targetPod:
    runAsUser: 26
  verify: true
