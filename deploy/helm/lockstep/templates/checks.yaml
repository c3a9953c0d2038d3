{{- /* The rules between values, which the schema cannot explain. */}}
{{- $compute := .Values.compute }}
{{- $grammar := .Values.grammar }}
{{- $cache := .Values.model.cache }}
{{- $most := ternary $compute.autoscaling.maxReplicas $compute.replicas $compute.autoscaling.enabled }}
{{- if and (include "lockstep.hasClaim" .) (eq $cache.accessMode "ReadWriteOnce") (gt (int $most) 1) }}
{{- fail "several compute replicas cannot share a ReadWriteOnce cache: set model.cache.accessMode=ReadWriteMany (for an existing claim too), or model.cache.persistent=false" }}
{{- end }}
{{- if and .Values.model.path (not .Values.model.volume) }}
{{- fail "model.path needs model.volume" }}
{{- end }}
{{- if and $grammar.sidecar (or $grammar.tls.secretName $grammar.tokenSecretName $grammar.autoscaling.enabled) }}
{{- fail "grammar.sidecar runs on loopback in each compute pod, so it takes no tls, tokenSecretName or autoscaling" }}
{{- end }}
{{- range $name, $own := dict "compute" $compute "grammar" $grammar }}
{{- if and $own.tls.clientSecretName (not $own.tls.secretName) }}
{{- fail (printf "%s.tls.clientSecretName needs %s.tls.secretName" $name $name) }}
{{- end }}
{{- if gt (int $own.autoscaling.minReplicas) (int $own.autoscaling.maxReplicas) }}
{{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas" $name) }}
{{- end }}
{{- end }}
{{- if and (eq $compute.device "cuda") $compute.autoscaling.enabled (not $compute.autoscaling.targetWaitingRequests) }}
{{- fail "a GPU's load does not show in the CPU's: set compute.autoscaling.targetWaitingRequests" }}
{{- end }}
{{- if and (eq $compute.device "cpu") (hasKey (dig "limits" dict (default dict $compute.resources)) $compute.gpuResourceName) }}
{{- fail "compute.resources asks for a GPU that the pod would not use: set compute.device=cuda" }}
{{- end }}
{{- range $name, $ingress := .Values.ingress }}
{{- if and $ingress.enabled (not $ingress.host) }}
{{- fail (printf "ingress.%s.host is needed" $name) }}
{{- end }}
{{- end }}
