{{- range $name := splitList " " (include "lockstep.parts" .) }}
{{- $part := list $ $name }}
{{- $own := (index $.Values $name).autoscaling }}
{{- if $own.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "lockstep.name" $part }}}
  minReplicas: {{ $own.minReplicas }}
  maxReplicas: {{ $own.maxReplicas }}
  metrics:
    {{- if $own.targetWaitingRequests }}
    - type: Pods
      pods:
        metric: {name: lockstep_num_requests_waiting}
        target: {type: AverageValue, averageValue: {{ int $own.targetWaitingRequests | quote }}}
    {{- else }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $own.targetCpuPercent }}}
    {{- end }}
{{- end }}
{{- end }}
