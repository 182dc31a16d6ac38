{{- if .Values.tls.certManager.enabled }}
{{- if not .Values.tls.certManager.issuerRef.name }}
{{- fail "tls.certManager.enabled needs tls.certManager.issuerRef.name" }}
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "credbroker.tlsSecret" . | quote }}
  issuerRef: {{ toJson .Values.tls.certManager.issuerRef }}
  {{- $names := prepend .Values.tls.certManager.extraDNSNames (include "credbroker.host" .) }}
  dnsNames: {{ append $names (.Values.webhook).tenantHost | compact | uniq | toJson }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
{{- end }}
