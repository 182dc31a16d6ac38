{{/* The PEM text that vouches for the broker. It is empty if only cert-manager knows it. */}}
{{- define "credbroker.webhookCA" -}}
{{- if .Values.webhook.caBundle }}
{{- if contains "PRIVATE KEY" .Values.webhook.caBundle }}
{{- fail "webhook.caBundle holds a private key: give only the CA's certificate" }}
{{- end }}
{{- include "credbroker.certificates" .Values.webhook.caBundle | required "webhook.caBundle holds no whole certificate in PEM" }}
{{- else if not .Values.tls.certManager.enabled }}
{{- $secret := lookup "v1" "Secret" .Release.Namespace (include "credbroker.tlsSecret" .) }}
{{- get ($secret.data | default dict) "ca.crt" | b64dec | include "credbroker.certificates" | required "webhook.enabled needs the broker's CA: use --set-file webhook.caBundle=ca.crt, or tls.certManager, or put ca.crt in the TLS Secret" }}
{{- end }}
{{- end }}

{{/* Only the certificates in a text. An API server would miss one that follows a byte order mark. */}}
{{- define "credbroker.certificates" -}}
{{- range regexFindAll "-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----" . -1 }}
{{- regexReplaceAll "\\s*\\n\\s*" . "\n" | println }}
{{- end }}
{{- end }}

{{/* The data of the ConfigMap that the broker reads. */}}
{{- define "credbroker.webhookFiles" -}}
targets.yaml: {{ toJson (.Values.webhook.targets | default dict) | quote }}
{{- with include "credbroker.webhookCA" . }}
ca.crt: {{ quote . }}
{{- end }}
{{- end }}

{{/*
A webhook for each target of one kind of cluster, so that the API server asks about no other pod.
The files in targets/ are the broker's own, and a test compares these selectors with the broker's choice.
*/}}
{{- define "credbroker.webhooks" -}}
{{- $values := .root.Values.webhook }}
{{- $targets := dict }}
{{- range $values.platforms }}
{{- range $name, $target := $.root.Files.Get (printf "targets/%s.yaml" .) | fromYaml }}{{ $_ := set $targets $name $target }}{{ end }}
{{- end }}
{{- range $name, $target := $values.targets }}{{ $_ := set $targets $name $target }}{{ end }}
{{- range $name, $target := $targets }}
{{- if and (not $target.disabled) (eq $.tenant (eq (toString $target.runsIn) "tenant-cluster")) }}
- name: {{ $name }}.inject.credbroker.io
  clientConfig: {{ toJson $.clientConfig }}
  admissionReviewVersions: [v1]
  sideEffects: None
  # With no agent, the pod would send its placeholder to the cloud.
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
  rules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
  namespaceSelector: {{ toJson $.namespaceSelector }}
  objectSelector:
    matchLabels: {{ toJson $target.podLabels }}
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: NotIn, values: [credbroker]}
  matchConditions:
    - name: has-no-agent
      expression: '!object.spec.?initContainers.orValue([]).exists(c, c.name == "credbroker-agent")'
    {{- if $target.matchServiceAccount }}
    - name: has-the-account
      expression: {{ printf "object.spec.?serviceAccountName.orValue('default') == %q" $target.serviceAccount | quote }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
