{{- $part := list . "compute" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
  annotations: {{ toJson .Values.compute.service.annotations }}
spec:
  type: {{ .Values.compute.service.type }}
  selector: {{- include "lockstep.selector" $part | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: http, port: 8000, targetPort: http, appProtocol: {{ if .Values.compute.tls.secretName }}https{{ else }}http{{ end }}}
