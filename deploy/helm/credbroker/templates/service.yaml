{{- $webhook := (.Values.webhook).enabled }}
{{- $annotations := deepCopy (.Values.service.annotations | default dict) }}
{{- if and $webhook (has "gardener" .Values.webhook.platforms) }}
{{- /* From these, Gardener makes an egress rule in each namespace, for the label that its targets get. */}}
{{- $prefix := "networking.resources.gardener.cloud/" }}
{{- $namespaces := `[{"matchExpressions":[{"key":"gardener.cloud/role","operator":"In","values":["shoot","extension"]}]}]` }}
{{- $_ := merge $annotations (dict
  (print $prefix "namespace-selectors") $namespaces
  (print $prefix "pod-label-selector-namespace-alias") "credbroker"
  (print $prefix "from-api-allowed-ports") `[{"protocol":"TCP","port":8443}]`) }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
  {{- with $annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "credbroker.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc, appProtocol: tls}
    {{- if $webhook }}
    - {name: webhook, port: 9443, targetPort: webhook, appProtocol: https}
    {{- end }}
{{- with .Values.bootEndpoint }}
{{- if .url }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "credbroker.name" $ }}-boot
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
  {{- with .serviceAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .serviceType }}
  {{- if ne .serviceType "ClusterIP" }}
  # A used ticket is bound to the machine's address, which this keeps.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "credbroker.selector" $ | nindent 4 }}
  ports:
    - {name: boot, port: 443, targetPort: boot, appProtocol: https}
{{- end }}
{{- end }}
