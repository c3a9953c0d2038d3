{{- range $name := splitList " " (include "lockstep.parts" .) }}
{{- $part := list $ $name }}
{{- $own := (index $.Values $name).disruptionBudget }}
{{- if $own.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  maxUnavailable: {{ toJson $own.maxUnavailable }}
  selector:
    matchLabels: {{- include "lockstep.selector" $part | nindent 6 }}
{{- end }}
{{- end }}
