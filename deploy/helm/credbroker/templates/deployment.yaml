{{- $sqlite := eq .Values.database.type "sqlite" }}
{{- $bootTLS := and .Values.bootEndpoint.url .Values.bootEndpoint.tlsSecretName }}
{{- $webhook := (.Values.webhook).enabled }}
{{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
{{- if $webhook }}
{{- /* The broker reads its targets once. */}}
{{- $_ := set $annotations "credbroker.io/targets" (toJson .Values.webhook.targets | sha256sum) }}
{{- end }}
{{- if and $sqlite (gt (int .Values.replicas) 1) }}
{{- fail "several replicas cannot share SQLite: set database.type=postgres and database.postgres.secretName, or replicas=1" }}
{{- end }}
{{- range .Values.extraArgs }}
{{- if hasPrefix "--database-url" . }}
{{- fail "anyone who can see the pod can read extraArgs: put the database's URL in the Secret that database.postgres.secretName names" }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $sqlite }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "credbroker.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "credbroker.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "credbroker.name" . }}
      # The variables of a Service named credbroker would look like flags.
      enableServiceLinks: false
      # Calls under way get 25 seconds after the delay.
      terminationGracePeriodSeconds: {{ add .Values.drainDelaySeconds 30 }}
      securityContext:
        {{- merge (dict "runAsNonRoot" true) (.Values.podSecurityContext | default dict) (dict "seccompProfile" (dict "type" "RuntimeDefault")) | toYaml | nindent 8 }}
      containers:
        - name: credbroker
          image: {{ include "credbroker.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [credbroker]
          args:
            - serve
            - --crd-namespace={{ .Release.Namespace }}
            - --secret-types={{ .Values.secretTypes }}
            - --listen=:8443
            - --metrics-listen=:9090
            - --tls-cert=/etc/credbroker/tls/tls.crt
            - --tls-key=/etc/credbroker/tls/tls.key
            - --placeholder-key-file=/etc/credbroker/placeholder-key/keys
            - --audit-log=-
            - --drain-delay={{ .Values.drainDelaySeconds }}s
            {{- with .Values.cloudTimeoutSeconds }}
            - --cloud-timeout={{ . }}s
            {{- end }}
            {{- if $sqlite }}
            - --data-dir=/var/lib/credbroker
            {{- end }}
            {{- with .Values.bootEndpoint.url }}
            - --bootstrap-listen=:8444
            - {{ printf "--bootstrap-url=%s" . | quote }}
            {{- end }}
            {{- if $bootTLS }}
            - --bootstrap-tls-cert=/etc/credbroker/boot-tls/tls.crt
            - --bootstrap-tls-key=/etc/credbroker/boot-tls/tls.key
            {{- end }}
            {{- if $webhook }}
            - --webhook-listen=:9443
            - {{ printf "--webhook-platform=%s" (join "," .Values.webhook.platforms) | quote }}
            - --webhook-targets=/etc/credbroker/webhook/targets.yaml
            - {{ printf "--webhook-image=%s" (include "credbroker.image" .) | quote }}
            - --webhook-broker={{ include "credbroker.host" . }}:{{ .Values.service.port }}
            - --webhook-ca-file=/etc/credbroker/{{ if include "credbroker.webhookCA" . }}webhook{{ else }}tls{{ end }}/ca.crt
            - {{ printf "--webhook-audience=%s" .Values.webhook.audience | quote }}
            - {{ printf "--webhook-resources=%s" (toJson (.Values.webhook.resources | default dict)) | quote }}
            {{- with .Values.webhook.tenantHost }}
            - {{ printf "--webhook-tenant-broker=%s:%v" . $.Values.service.port | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or .Values.env (not $sqlite) }}
          env:
            {{- if not $sqlite }}
            - name: CREDBROKER_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ required "database.type=postgres needs database.postgres.secretName" .Values.database.postgres.secretName | quote }}
                  key: {{ .Values.database.postgres.secretKey | quote }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.bootEndpoint.url }}
            - {name: boot, containerPort: 8444}
            {{- end }}
            {{- if $webhook }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/credbroker/tls, readOnly: true}
            - {name: placeholder-key, mountPath: /etc/credbroker/placeholder-key, readOnly: true}
            {{- if $bootTLS }}
            - {name: boot-tls, mountPath: /etc/credbroker/boot-tls, readOnly: true}
            {{- end }}
            {{- if $webhook }}
            - {name: webhook, mountPath: /etc/credbroker/webhook, readOnly: true}
            {{- end }}
            {{- if $sqlite }}
            - {name: data, mountPath: /var/lib/credbroker}
            # SQLite spills large sorts here.
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tls
          secret: {secretName: {{ include "credbroker.tlsSecret" . | quote }}, defaultMode: 288} # 0440
        - name: placeholder-key
          secret: {secretName: {{ include "credbroker.placeholderKeySecret" . | quote }}, defaultMode: 288}
        {{- if $bootTLS }}
        - name: boot-tls
          secret: {secretName: {{ quote $bootTLS }}, defaultMode: 288}
        {{- end }}
        {{- if $webhook }}
        - name: webhook
          configMap: {name: {{ include "credbroker.name" . }}-webhook}
        {{- end }}
        {{- if $sqlite }}
        - name: data
          persistentVolumeClaim: {claimName: {{ .Values.database.sqlite.existingClaim | default (include "credbroker.name" .) | quote }}}
        - {name: tmp, emptyDir: {}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
      {{- if not $sqlite }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "credbroker.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
