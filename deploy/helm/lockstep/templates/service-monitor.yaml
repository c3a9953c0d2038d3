{{- if .Values.monitoring.serviceMonitors.enabled }}
{{- range $name := list "compute" "grammar" }}
{{- $part := list $ $name }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{ merge (include "lockstep.labels" $part | fromYaml) $.Values.monitoring.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "lockstep.selector" $part | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ $.Values.monitoring.serviceMonitors.interval }}}
{{- end }}
{{- end }}
