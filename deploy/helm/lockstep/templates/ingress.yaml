{{- $part := list . "compute" }}
{{- range $port, $own := .Values.ingress }}
{{- if $own.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "lockstep.name" (list $ $port) }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
  annotations: {{ toJson $own.annotations }}
spec:
  {{- with $own.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $own.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $own.host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $own.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "lockstep.name" $part }}
                port: {name: {{ $port }}}
{{- end }}
{{- end }}
