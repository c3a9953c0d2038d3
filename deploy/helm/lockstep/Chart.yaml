apiVersion: v2
name: lockstep
description: Serves a language model for structured output
type: application
version: 0.1.0
appVersion: 0.1.0
# For gRPC probes and sidecar containers.
kubeVersion: ">=1.29.0-0"
