{{- define "credbroker.name" -}}
{{- if contains "credbroker" .Release.Name }}{{ .Release.Name }}{{ else }}{{ printf "%s-credbroker" .Release.Name | trunc 63 | trimSuffix "-" }}{{ end }}
{{- end }}

{{- define "credbroker.selector" -}}
app.kubernetes.io/name: credbroker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "credbroker.labels" -}}
{{ include "credbroker.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that has the release's name and namespace. */}}
{{- define "credbroker.metadata" -}}
name: {{ include "credbroker.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "credbroker.labels" . | nindent 2 }}
{{- end }}

{{- define "credbroker.image" -}}
{{- with .Values.image }}{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}{{ end }}
{{- end }}

{{- define "credbroker.host" -}}
{{ include "credbroker.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "credbroker.tlsSecret" -}}
{{ .Values.tls.secretName | default (printf "%s-tls" (include "credbroker.name" .)) }}
{{- end }}

{{- define "credbroker.placeholderKeySecret" -}}
{{ (.Values.placeholderKey).secretName | default (printf "%s-placeholder-key" (include "credbroker.name" .)) }}
{{- end }}

{{- define "credbroker.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: {{ include "credbroker.name" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
