{{- if .Values.monitoring.alerts.enabled }}
{{- $part := list . "alerts" }}
{{- /* Each release watches its own series. */}}
{{- $own := printf "namespace=%q, job=~\"%s(compute-headless|grammar)\"" .Release.Namespace (include "lockstep.name" (list . "")) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{ merge (include "lockstep.labels" $part | fromYaml) .Values.monitoring.labels | toJson }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "job=~\".*lockstep.*\"" $own | nindent 2 }}
{{- end }}
