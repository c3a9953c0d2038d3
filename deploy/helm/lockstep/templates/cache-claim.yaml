{{- $cache := .Values.model.cache }}
{{- if and (include "lockstep.hasClaim" .) (not $cache.existingClaim) }}
{{- $part := list . "cache" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "lockstep.claimName" . }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  accessModes: [{{ $cache.accessMode }}]
  {{- with $cache.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $cache.size }}}
{{- end }}
