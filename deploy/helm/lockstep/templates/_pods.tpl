{{/* What the pods have in common. */}}

{{/* Kubernetes would expand $(NAME) in an argument or a variable. */}}
{{- define "lockstep.text" -}}
{{ ternary . (toJson .) (kindIs "string" .) | replace "$" "$$" | toJson }}
{{- end }}

{{- define "lockstep.container" -}}
{{- $root := first . -}}
{{- $own := index $root.Values (last .) -}}
image: {{ printf "%s:%s" $own.image.repository (default $root.Chart.AppVersion $own.image.tag) | quote }}
imagePullPolicy: {{ $own.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "lockstep.pod" -}}
automountServiceAccountToken: false
{{- /* A Service's variables could be taken for flags. */}}
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "lockstep.servingPod" -}}
{{- $root := first . -}}
{{- $own := index $root.Values (last .) -}}
{{ include "lockstep.pod" $root }}
terminationGracePeriodSeconds: {{ add $root.Values.drain.delaySeconds $root.Values.drain.seconds 15 }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
{{- with index $own $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "lockstep.podMetadata" -}}
{{- $own := index (first .).Values (last .) -}}
labels: {{ merge (include "lockstep.labels" . | fromYaml) $own.podLabels | toJson }}
annotations: {{ toJson $own.podAnnotations }}
{{- end }}

{{/* The flags of every server. The user's own come last, and so win. */}}
{{- define "lockstep.serverArgs" -}}
{{- $root := first . -}}
{{- $own := index $root.Values (last .) -}}
- --drain-seconds={{ int $root.Values.drain.seconds }}
- --max-connection-seconds={{ int $root.Values.maxConnectionSeconds }}
{{- if $root.Values.logJson }}
- --log-json
{{- end }}
{{- if $own.tls.secretName }}
- --tls-cert=/secrets/tls/tls.crt
- --tls-key=/secrets/tls/tls.key
{{- end }}
{{- if $own.tls.clientSecretName }}
- --tls-client-ca=/secrets/client/ca.crt
{{- end }}
{{- if $own.tokenSecretName }}
- --token-file=/secrets/token/token
{{- end }}
{{- range $own.extraArgs }}
- {{ include "lockstep.text" . }}
{{- end }}
{{- end }}

{{/* The next two take a part's values, and list its secrets by the name of their folder. */}}
{{- define "lockstep.serverSecrets" -}}
{{- with .tls.secretName }}
tls: {secretName: {{ quote . }}}
{{- end }}
{{- with .tls.clientSecretName }}
client: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- with .tokenSecretName }}
token: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "lockstep.clientSecrets" -}}
{{- with .tls.secretName }}
peer-ca: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
{{- with .tls.clientSecretName }}
peer-tls: {secretName: {{ quote . }}}
{{- end }}
{{- with .tokenSecretName }}
peer-token: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{/* Takes the flags' prefix, and the values of the part that is called. */}}
{{- define "lockstep.clientArgs" -}}
{{- $prefix := first . -}}
{{- with last . }}
{{- if .tls.secretName }}
- --{{ $prefix }}tls-ca=/secrets/peer-ca/ca.crt
{{- end }}
{{- if .tls.clientSecretName }}
- --{{ $prefix }}tls-cert=/secrets/peer-tls/tls.crt
- --{{ $prefix }}tls-key=/secrets/peer-tls/tls.key
{{- end }}
{{- if .tokenSecretName }}
- --{{ $prefix }}token-file=/secrets/peer-token/token
{{- end }}
{{- end }}
{{- end }}

{{- define "lockstep.secretMounts" -}}
{{- range $name, $_ := . }}
- {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
{{- end }}
{{- end }}

{{- define "lockstep.secretVolumes" -}}
{{- range $name, $source := . }}
- {name: {{ $name }}, secret: {{ toJson $source }}}
{{- end }}
{{- end }}

{{/* Takes the health port, and the seconds that a start may take. */}}
{{- define "lockstep.probes" -}}
startupProbe:
  grpc: {port: {{ first . }}}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: {{ div (add (last .) 1) 2 }}
readinessProbe:
  grpc: {port: {{ first . }}}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  grpc: {port: {{ first . }}, service: liveness}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end }}

{{- define "lockstep.preStop" -}}
lifecycle:
  preStop:
    exec: {command: [sleep, {{ int .Values.drain.delaySeconds | quote }}]}
{{- end }}

{{- define "lockstep.grammarContainer" -}}
{{- $part := list . "grammar" -}}
{{- $own := .Values.grammar -}}
name: grammar
{{ include "lockstep.container" $part }}
command: [lockstep-grammar]
args:
  - --listen={{ ternary "127.0.0.1" .Values.listenHost $own.sidecar }}:50052
  - --health={{ .Values.listenHost }}:50062
  - --metrics={{ .Values.listenHost }}:9102
  {{- include "lockstep.serverArgs" $part | nindent 2 }}
env: {{ toJson $own.extraEnv }}
ports:
  - {name: grammar, containerPort: 50052}
  - {name: grammar-metrics, containerPort: 9102}
resources: {{ toJson $own.resources }}
{{ include "lockstep.probes" (list 50062 60) }}
{{- end }}
