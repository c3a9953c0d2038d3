{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $name := splitList " " (include "lockstep.parts" .) }}
{{- $part := list $ $name }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "lockstep.selector" $part | nindent 6 }}
  policyTypes: [Ingress]
  # A node always reaches its own pods, so the probes need no rule.
  ingress:
    - ports: [{port: 9101}, {port: 9102}]
      from: {{ toJson $policy.scrapers }}
    {{- if eq $name "compute" }}
    - ports: [{port: 50051}, {port: 8000}]
      {{- with $policy.clients }}
      from: {{ append . (dict "podSelector" (dict "matchLabels" (include "lockstep.selector" (list $ "test") | fromYaml))) | toJson }}
      {{- end }}
    {{- else }}
    - ports: [{port: 50052}]
      from: {{ append $policy.grammarClients (dict "podSelector" (dict "matchLabels" (include "lockstep.selector" (list $ "compute") | fromYaml))) | toJson }}
    {{- end }}
{{- end }}
{{- end }}
