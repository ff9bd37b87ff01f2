{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{- $name := include "segreduce.tokenSecret" . }}
{{- /* An upgrade keeps the token that the clients already have. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $token := dig "data" "token" "" $installed | b64dec | default (randAlphaNum 40) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "segreduce.labels" . | nindent 4 }}
data:
  token: {{ $token | b64enc | quote }}
  tokens.json: {{ dict "version" 1 "tenants" (list (dict "name" "default" "tokens" (list $token))) | toJson | b64enc | quote }}
{{- end }}
