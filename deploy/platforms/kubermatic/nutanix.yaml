# One Credential for each Kubermatic cluster on Nutanix, named as the cluster's namespace is. See docs/kubermatic.md.
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: kubermatic-nutanix}
spec:
  forEachSecret:
    namespace: credbroker-roots
    namePrefix: cluster-
    matchLabels: {platform: kubermatic, cloud: nutanix}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller-webhook", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):usercluster-webhook", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-seed", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-webhook", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-api", profile: platform}
    endpoints: ["https://prism.cloud.example:9440"] # EDIT: the datacenter's endpoint and port
    nutanix: {}
