{{- $part := list . "compute" }}
# Names every pod: for gRPC clients that spread their own calls, and for Prometheus.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lockstep.name" $part }}-headless
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "lockstep.selector" $part | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: grpc}
    - {name: metrics, port: 9101, targetPort: metrics}
