apiVersion: v2
name: pvclone
description: Clones, imports and archives Kubernetes volumes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
