# docs/deploying.md explains the choices.

image:
  # Run 'make image', and push the result to a registry of your own.
  repository: registry.example/credbroker
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:..., which takes the place of the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs PostgreSQL.
replicas: 1

database:
  type: sqlite # or postgres
  sqlite:
    existingClaim: ""
    storageClass: "" # default: the cluster's. It must not be a network file system.
    size: 1Gi
  postgres:
    # The Secret, and its key, that hold the URL.
    secretName: ""
    secretKey: url

tls:
  # A Secret with tls.crt and tls.key: your own, or the one that cert-manager is to write.
  secretName: "" # default: NAME-tls
  certManager:
    enabled: false
    issuerRef: {} # such as {kind: ClusterIssuer, name: platform-ca}
    extraDNSNames: []

placeholderKey:
  # A Secret of your own, whose key `keys` holds the key of all placeholders. Set it if you deploy with
  # `helm template` or Argo CD, which would get a new key each time. See docs/placeholders.md.
  secretName: "" # default: the chart makes and keeps NAME-placeholder-key

# warn serves a root whose Secret has the wrong type, for the time of a migration.
secretTypes: enforce

# The namespaces whose Secrets and pods the broker may read. Each must exist.
tenantNamespaces: []

# The namespaces whose Secrets a CredentialTemplate selects. Each must exist. The broker may read all their Secrets.
rootsNamespaces: []

rbac:
  # Read the Secrets and pods of every namespace.
  allNamespaces: false
  # For callers with a condition on their pod, in any namespace. It opens no Secret.
  readPods: false
  # For callers with a nodeLabel condition.
  readNodes: false

serviceAccount:
  annotations: {} # such as eks.amazonaws.com/role-arn, for a Credential with `ambient`

# How long a stopping pod goes on serving, so that the Service can drop it first.
drainDelaySeconds: 5
# How long a cloud may take for all the calls of one mint.
cloudTimeoutSeconds: 20
extraArgs: [] # such as --caller-rate=500

# MACHINE_* roots, HTTPS_PROXY and the like.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  port: 8443
  annotations: {}

# Where machines fetch their boot data. See docs/boot-data.md.
bootEndpoint:
  url: "" # such as https://boot.platform.example; empty is off
  tlsSecretName: "" # default: the API's certificate
  serviceType: LoadBalancer
  serviceAnnotations: {}

# Applies with more than one replica.
disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Open the address of the EKS Pod Identity agent.
  allowEKSPodIdentity: false
  # The metadata services of the clouds.
  blockedIPv4: [169.254.0.0/16, 100.100.100.200/32, 168.63.129.16/32]
  blockedIPv6: ["fe80::/10", "fd00:ec2::/32", "fd20:ce::254/128"]
  # Who may reach each port, as NetworkPolicy peers. Empty means anyone.
  apiFrom: []
  metricsFrom: []
  webhookFrom: []
  extraEgress: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 512Mi}

# Set these to null where the platform assigns the ids, as OpenShift does.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# Adds the intercepting agent to the pods that call a cloud. See docs/injection.md.
webhook:
  enabled: false
  platforms: [kubermatic, gardener, cluster-api]
  # More targets by name, as `credctl inject --print-targets` shows them. {disabled: true} drops one of a platform's.
  targets: {}
  # The CA that vouches for the broker, in PEM.
  caBundle: "" # default: cert-manager's, or ca.crt in the TLS Secret
  # A label selector, for a rollout in steps. Empty means all namespaces.
  namespaceSelector: {}
  # This cluster's own storage and network must come up with no broker.
  exemptNamespaces: [kube-system]
  # The name at which tenants' clusters reach the Service. See docs/tenant-clusters.md.
  tenantHost: ""
  audience: credbroker
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

# Adds the agent that hands out AWS sessions to controllers' pods, in namespaces with the label credbroker.io/inject=enabled.
# See docs/controllers.md.
injection:
  enabled: false
  # A ConfigMap in each such namespace, whose ca.crt vouches for the broker.
  caConfigMap: credbroker-ca
  # A Secret there, whose key `value` is the placeholder. Only the preset machine-controller needs it.
  placeholderSecret: credbroker-placeholder
  audience: credbroker
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
  # A pod is a target if it has all the labels and one of the containers. Set a target to null to drop it.
  targets:
    machine-controller:
      preset: machine-controller
      podLabels: {app: machine-controller}
      containers: [machine-controller]
    machine-controller-webhook:
      preset: machine-controller
      podLabels: {app: machine-controller-webhook}
      containers: [machine-controller, webhook]
    gardener:
      preset: gardener
      podLabels: {role: machine-controller-manager}
      containers: [machine-controller-manager-provider-aws]
    cluster-api:
      preset: sdk
      podLabels: {cluster.x-k8s.io/provider: infrastructure-aws}
      containers: [manager]
      removeVolumes: [credentials]

# Lets only permitted service accounts tolerate the control-plane taint, or name a node. See docs/admission-policies.md.
placementPolicy:
  enabled: false
  actions: [Deny] # [Warn, Audit] shows what it would refuse
  exemptNamespaces: [kube-system]
  # Pods may tolerate the taints by name in namespaces with one of these labels.
  tolerantNamespaces: {} # for Gardener: {gardener.cloud/role: [shoot, extension]}
  taints: [node-role.kubernetes.io/control-plane, node-role.kubernetes.io/master]
