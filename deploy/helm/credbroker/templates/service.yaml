apiVersion: v1
kind: Service
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "credbroker.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc, appProtocol: tls}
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
