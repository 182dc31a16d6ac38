{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "credbroker.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "credbroker.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy }}
  ingress:
    - ports: [{port: 8443}]
      {{- with .apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 9090}]
      {{- with .metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if $.Values.bootEndpoint.url }}
    - ports: [{port: 8444}]
    {{- end }}
    {{- if ($.Values.webhook).enabled }}
    - ports: [{port: 9443}]
      {{- with .webhookFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson .blockedIPv4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson .blockedIPv6 }}}
        # Some network plugins never match a pod by its address.
        - namespaceSelector: {}
    # A node's DNS cache often has a link-local address.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if .allowEKSPodIdentity }}
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports: [{port: 80}]
    {{- end }}
    {{- range .extraEgress }}
    - {{ toJson . }}
    {{- end }}
  {{- end }}
{{- end }}
