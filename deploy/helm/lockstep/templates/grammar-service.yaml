{{- $part := list . "grammar" }}
# Headless, since a stream cannot move: each compute pod spreads its own over the replicas.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "lockstep.selector" (list . (ternary "compute" "grammar" .Values.grammar.sidecar)) | nindent 4 }}
  ports:
    {{- if not .Values.grammar.sidecar }}
    - {name: grpc, port: 50052, targetPort: grammar, appProtocol: grpc}
    {{- end }}
    - {name: metrics, port: 9102, targetPort: 9102}
