{{- $part := list . "compute" }}
{{- $own := .Values.compute }}
{{- $model := .Values.model }}
{{- $hasGpu := eq $own.device "cuda" }}
{{- $hasClaim := include "lockstep.hasClaim" . }}
{{- $secrets := merge (include "lockstep.serverSecrets" $own | fromYaml) (include "lockstep.clientSecrets" .Values.grammar | fromYaml) }}
{{- $resources := deepCopy (default dict $own.resources) }}
{{- if $hasGpu }}
{{- $resources = merge $resources (dict "limits" (dict $own.gpuResourceName 1)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "lockstep.name" $part }}
  labels: {{- include "lockstep.labels" $part | nindent 4 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ $own.replicas }}
  {{- end }}
  progressDeadlineSeconds: {{ add $own.startupSeconds .Values.drain.seconds 600 }}
  strategy:
    type: RollingUpdate
    {{- if or $hasGpu (and $hasClaim (eq $model.cache.accessMode "ReadWriteOnce")) }}
    # A new pod needs the GPU or the volume of an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "lockstep.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "lockstep.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "lockstep.servingPod" $part | nindent 6 }}
      {{- if .Values.grammar.sidecar }}
      # It starts before the compute service, and stops after its drain.
      initContainers:
        - restartPolicy: Always
          {{- include "lockstep.grammarContainer" . | nindent 10 }}
      {{- end }}
      containers:
        - name: compute
          {{- include "lockstep.container" $part | nindent 10 }}
          command: [lockstep-compute]
          args:
            - {{ include "lockstep.text" (printf "--model=%s" (ternary $model.name (clean (printf "/model/%s" $model.path)) (empty $model.volume))) }}
            {{- with $model.servedName }}
            - {{ include "lockstep.text" (printf "--served-model-name=%s" .) }}
            {{- end }}
            - --device={{ $own.device }}
            - --listen={{ .Values.listenHost }}:50051
            - --http={{ .Values.listenHost }}:8000
            {{- range $own.allowHosts }}
            - {{ include "lockstep.text" (printf "--allow-host=%s" .) }}
            {{- end }}
            {{- range $own.allowOrigins }}
            - {{ include "lockstep.text" (printf "--allow-origin=%s" .) }}
            {{- end }}
            - --health={{ .Values.listenHost }}:50061
            - --metrics={{ .Values.listenHost }}:9101
            {{- if .Values.grammar.sidecar }}
            - --grammar-service=127.0.0.1:50052
            {{- else }}
            - --grammar-service=dns:///{{ include "lockstep.host" (list . "grammar") }}:50052
            {{- end }}
            {{- include "lockstep.clientArgs" (list "grammar-" .Values.grammar) | indent 12 }}
            {{- include "lockstep.serverArgs" $part | nindent 12 }}
          env:
            - {name: HF_HOME, value: /cache}
            {{- with $model.hubEndpoint }}
            - {name: HF_ENDPOINT, value: {{ include "lockstep.text" . }}}
            {{- end }}
            {{- with $model.hubTokenSecretName }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
            {{- range $own.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9101}
          resources: {{ toJson $resources }}
          {{- include "lockstep.probes" (list 50061 $own.startupSeconds) | nindent 10 }}
          {{- include "lockstep.preStop" . | nindent 10 }}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            {{- if $model.volume }}
            - {name: model, mountPath: /model, readOnly: true}
            {{- end }}
            {{- include "lockstep.secretMounts" $secrets | indent 12 }}
      volumes:
        - name: cache
          {{- if $hasClaim }}
          persistentVolumeClaim:
            claimName: {{ default (include "lockstep.claimName" .) $model.cache.existingClaim | quote }}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with $model.volume }}
        - {{ merge (dict "name" "model") . | toJson }}
        {{- end }}
        {{- include "lockstep.secretVolumes" $secrets | indent 8 }}
