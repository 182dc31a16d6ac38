{{- if (.Values.webhook).enabled }}
{{- if not .Values.webhook.audience }}
{{- fail "webhook.audience is missing, as all the webhook's defaults are after --reuse-values from an older chart: use --reset-then-reuse-values" }}
{{- end }}
{{- $name := include "credbroker.name" . }}
{{- $ca := include "credbroker.webhookCA" . }}
{{- $clientConfig := dict "service" (dict "name" $name "namespace" .Release.Namespace "port" 9443 "path" "/inject") }}
{{- if $ca }}{{ $_ := set $clientConfig "caBundle" (b64enc $ca) }}{{ end }}
{{- $selector := deepCopy (.Values.webhook.namespaceSelector | default dict) }}
{{- with .Values.webhook.exemptNamespaces }}
{{- $exempt := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" . }}
{{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list) $exempt) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
data:
  {{- include "credbroker.webhookFiles" . | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
  {{- if not $ca }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- include "credbroker.webhooks" (dict "root" . "tenant" false "clientConfig" $clientConfig "namespaceSelector" $selector) | indent 2 }}
{{- with .Values.webhook.tenantHost }}
{{- $caBundle := required "webhook.tenantHost needs webhook.caBundle, since cert-manager cannot write to a tenant's cluster" $ca | b64enc }}
{{- $clientConfig := dict "url" (printf "https://%s:9443/tenant/AUDIENCE" .) "caBundle" $caBundle }}
---
# What a tenant's cluster needs. See docs/tenant-clusters.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-tenant-cluster
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "credbroker.labels" $ | nindent 4 }}
data:
  manifest: |
    apiVersion: admissionregistration.k8s.io/v1
    kind: MutatingWebhookConfiguration
    metadata: {name: {{ $name }}-csi}
    webhooks:
      {{- include "credbroker.webhooks" (dict "root" $ "tenant" true "clientConfig" $clientConfig "namespaceSelector" dict) | indent 6 }}
{{- end }}
{{- end }}
