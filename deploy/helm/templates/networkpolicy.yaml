{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "segreduce.name" . }}
  labels: {{- include "segreduce.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "segreduce.selector" . | nindent 6 }}
  # The daemon calls nobody, so there is no egress rule. A node may always probe its own pods.
  policyTypes: [Ingress, Egress]
  ingress:
    {{- /* A rule with no peers would admit everyone. */}}
    {{- with .Values.networkPolicy.clients }}
    - ports: [{port: grpc}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
