{{- if .Values.monitoring.dashboards.enabled }}
{{- $part := list . "dashboards" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{ merge (include "lockstep.labels" $part | fromYaml) .Values.monitoring.dashboards.labels | toJson }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  lockstep-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
