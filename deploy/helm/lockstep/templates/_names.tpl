{{/* A template that takes a part gets (list $ "compute") or (list $ "grammar"). */}}

{{- define "lockstep.name" -}}
{{- $release := (first .).Release.Name | replace "." "-" -}}
{{- $base := ternary $release (printf "%s-lockstep" $release) (contains "lockstep" $release) -}}
{{- if regexMatch "^[0-9]" $base }}{{ $base = printf "lockstep-%s" $release }}{{ end -}}
{{- if gt (len $base) 44 -}}
{{- $base = printf "%s-%s-lockstep" ($base | trunc 28 | trimSuffix "-") ($release | sha256sum | trunc 6) -}}
{{- end -}}
{{ $base }}-{{ last . }}
{{- end }}

{{- define "lockstep.host" -}}
{{ include "lockstep.name" . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{- define "lockstep.selector" -}}
app.kubernetes.io/name: lockstep
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "lockstep.labels" -}}
{{- $root := first . -}}
{{ include "lockstep.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The parts that have pods of their own. */}}
{{- define "lockstep.parts" -}}
compute{{ if not .Values.grammar.sidecar }} grammar{{ end }}
{{- end }}

{{- define "lockstep.hasClaim" -}}
{{- if and (not .Values.model.volume) .Values.model.cache.persistent }}true{{ end -}}
{{- end }}

{{/* A claim's spec cannot be changed, so another spec makes another claim. */}}
{{- define "lockstep.claimName" -}}
{{- $spec := pick .Values.model.cache "accessMode" "size" "storageClassName" -}}
{{ include "lockstep.name" (list . "cache") }}-{{ toJson $spec | sha256sum | trunc 6 }}
{{- end }}
