{{/* Short enough that the longest suffix, -headless, still makes a DNS label. */}}
{{- define "segreduce.name" -}}
{{- $name := ternary .Release.Name (printf "%s-segreduce" .Release.Name) (contains "segreduce" .Release.Name) -}}
{{- $name | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "segreduce.selector" -}}
app.kubernetes.io/name: segreduce
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "segreduce.labels" -}}
{{ include "segreduce.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "segreduce.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-tokens" (include "segreduce.name" .)) }}
{{- end }}
