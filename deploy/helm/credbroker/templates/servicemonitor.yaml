{{- if .Values.serviceMonitor.enabled }}
# A Service of its own, so that a load balancer for the API does not publish the metrics.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "credbroker.name" . | trunc 55 | trimSuffix "-" }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "credbroker.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "credbroker.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "credbroker.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "credbroker.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The alerts expect job="credbroker".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "credbroker.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
