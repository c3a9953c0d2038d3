{{- $part := list . "test" }}
{{- $secrets := include "lockstep.clientSecrets" .Values.compute | fromYaml }}
# A constrained request, which passes through both services.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "lockstep.pod" . | nindent 2 }}
  restartPolicy: Never
  nodeSelector: {{ toJson .Values.grammar.nodeSelector }}
  tolerations: {{ concat .Values.grammar.tolerations .Values.compute.tolerations | toJson }}
  containers:
    - name: generate
      {{- /* Every image has the command line, and this is the smallest. */}}
      {{- include "lockstep.container" (list . "grammar") | nindent 6 }}
      command: [lockstep, generate]
      args:
        - --server=dns:///{{ include "lockstep.host" (list . "compute") }}:50051
        - --raw
        - --prompt=Is the sea salty?
        - --regex=Yes|No
        {{- include "lockstep.clientArgs" (list "" .Values.compute) | indent 8 }}
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 256Mi}
  {{- if $secrets }}
      volumeMounts: {{- include "lockstep.secretMounts" $secrets | indent 8 }}
  volumes: {{- include "lockstep.secretVolumes" $secrets | indent 4 }}
  {{- end }}
