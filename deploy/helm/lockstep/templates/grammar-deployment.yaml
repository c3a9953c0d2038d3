{{- if not .Values.grammar.sidecar }}
{{- $part := list . "grammar" }}
{{- $own := .Values.grammar }}
{{- $secrets := include "lockstep.serverSecrets" $own | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  # The old pod stays until cached DNS answers name the new one.
  minReadySeconds: 35
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "lockstep.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "lockstep.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "lockstep.servingPod" $part | nindent 6 }}
      containers:
        - {{ include "lockstep.grammarContainer" . | indent 10 | trim }}
          {{- include "lockstep.preStop" . | nindent 10 }}
      {{- if $secrets }}
          volumeMounts: {{- include "lockstep.secretMounts" $secrets | indent 12 }}
      volumes: {{- include "lockstep.secretVolumes" $secrets | indent 8 }}
      {{- end }}
{{- end }}
