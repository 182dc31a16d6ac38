{{- if not (.Values.placeholderKey).secretName }}
{{- $name := include "credbroker.placeholderKeySecret" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
# Every placeholder is derived from this key, so an upgrade keeps it, and an uninstall leaves it behind.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  keys: {{ ($existing.data).keys | default (randAlphaNum 64 | b64enc) | quote }}
{{- end }}
