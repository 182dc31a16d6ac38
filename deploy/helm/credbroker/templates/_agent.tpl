{{/*
What a preset adds to a pod: the agent, the volumes, and the controller's env and volumeMounts.
The patches in deploy/agent do the same, and a test compares the two.
*/}}
{{- define "credbroker.sidecar" -}}
{{- $values := .root.Values.injection }}
{{- $usesFile := ne .preset "machine-controller" }}
{{- $placeholder := dict "secretKeyRef" (dict "name" $values.placeholderSecret "key" "value") | toJson }}
agent:
  name: credbroker-agent
  image: {{ include "credbroker.image" .root | quote }}
  restartPolicy: Always
  command: [credbroker-agent, --preset={{ .preset }}, "--metrics-listen=:9912"]
  env:
    - {name: CREDBROKER_ADDR, value: "{{ include "credbroker.host" .root }}:{{ .root.Values.service.port }}"}
    - {name: CREDBROKER_CA_FILE, value: /identity/ca.crt}
    - {name: CREDBROKER_TOKEN_FILE, value: /identity/token}
    {{- if $usesFile }}
    - {name: CREDBROKER_PLACEHOLDER_FILE, value: /run/credbroker/placeholder}
    {{- else }}
    - {name: CREDBROKER_PLACEHOLDER, valueFrom: {{ $placeholder }}}
    {{- end }}
  ports: [{name: agent-metrics, containerPort: 9912}]
  startupProbe: {httpGet: {path: /healthz, port: 9912}, periodSeconds: 1, failureThreshold: 30}
  readinessProbe: {httpGet: {path: /readyz, port: 9912}}
  resources: {{ toJson $values.resources }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  volumeMounts:
    - {name: credbroker-identity, mountPath: /identity, readOnly: true}
    {{- if $usesFile }}
    - {name: credbroker-placeholder, mountPath: /run/credbroker}
    {{- end }}
volumes:
  - name: credbroker-identity
    projected:
      sources:
        - serviceAccountToken: {audience: {{ quote $values.audience }}, path: token, expirationSeconds: 600}
        - configMap: {name: {{ quote $values.caConfigMap }}, items: [{key: ca.crt, path: ca.crt}]}
  {{- if $usesFile }}
  - {name: credbroker-placeholder, emptyDir: {medium: Memory}}
volumeMounts:
  - {name: credbroker-placeholder, mountPath: /run/credbroker, readOnly: true}
  {{- else }}
volumeMounts: []
  {{- end }}
{{- /* An empty variable hides one that comes through envFrom. */}}
env:
  {{- if eq .preset "machine-controller" }}
  - {name: AWS_ENDPOINT_URL_STS, value: "http://127.0.0.1:9911"}
  - {name: AWS_ASSUME_ROLE_ARN, value: "arn:aws:iam::000000000000:role/credbroker"}
  - {name: AWS_ACCESS_KEY_ID, value: CREDBROKER}
  - {name: AWS_SECRET_ACCESS_KEY, valueFrom: {{ $placeholder }}}
  - {name: AWS_SESSION_TOKEN, value: ""}
  {{- else if eq .preset "gardener" }}
  - {name: AWS_ENDPOINT_URL_STS, value: "http://127.0.0.1:9911"}
  {{- else }}
  - {name: AWS_CONTAINER_CREDENTIALS_FULL_URI, value: "http://127.0.0.1:9911/credentials"}
  - {name: AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE, value: /run/credbroker/placeholder}
  - {name: AWS_SHARED_CREDENTIALS_FILE, value: /dev/null}
  - {name: AWS_ACCESS_KEY_ID, value: ""}
  - {name: AWS_SECRET_ACCESS_KEY, value: ""}
  - {name: AWS_SESSION_TOKEN, value: ""}
  {{- end }}
  - {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- end }}

{{/* A value as a CEL literal. It differs from JSON only by dyn(), without which members must have one type. */}}
{{- define "credbroker.cel" -}}
{{- $members := list }}
{{- if kindIs "map" . }}
{{- range $key, $value := . }}{{ $members = append $members (printf "%s: dyn(%s)" (toJson $key) (include "credbroker.cel" $value)) }}{{ end }}
{{- printf "{%s}" (join ", " $members) }}
{{- else if kindIs "slice" . }}
{{- range . }}{{ $members = append $members (printf "dyn(%s)" (include "credbroker.cel" .)) }}{{ end }}
{{- printf "[%s]" (join ", " $members) }}
{{- else }}
{{- toJson . }}
{{- end }}
{{- end }}
