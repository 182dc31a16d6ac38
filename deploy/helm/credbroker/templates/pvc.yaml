{{- if and (eq .Values.database.type "sqlite") (not .Values.database.sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
  annotations:
    # It holds the suspensions, which a reinstall must not lift.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.database.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.database.sqlite.size }}}
{{- end }}
