apiVersion: v2
name: segreduce
description: A daemon that serves segmented reductions on a machine's GPUs
type: application
version: 0.2.0
appVersion: 0.2.0
# Native gRPC probes are stable from here on.
kubeVersion: ">=1.27.0-0"
