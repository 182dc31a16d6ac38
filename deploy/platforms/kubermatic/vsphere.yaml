# One Credential for each Kubermatic cluster on vSphere, named as the cluster's namespace is. See docs/kubermatic.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label cluster-id  the Cluster's name
#   label api-port    the port in the Cluster's status.address.url
#   annotation jwks   the cluster's public keys, from 'kubectl get --raw /openid/v1/jwks'
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: kubermatic-vsphere}
spec:
  forEachSecret:
    namespace: credbroker-roots
    namePrefix: cluster-
    matchLabels: {platform: kubermatic, cloud: vsphere}
  issuer: # The tenant's own cluster, for its CSI driver.
    jwt:
      issuer: https://$(labels.cluster-id).seed.kubermatic.example:$(labels.api-port) # EDIT: as in status.address.url
      audience: credbroker-$(name)
      jwks: $(annotations.jwks)
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller-webhook", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):usercluster-webhook", profile: machine-controller}
      - issuer: platform
        subject: system:serviceaccount:$(name):default
        podLabels: {app: vsphere-cloud-controller-manager}
        profile: cloud-controller
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-seed", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-webhook", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-api", profile: platform}
      - {issuer: $(name), subject: "system:serviceaccount:kube-system:vsphere-csi-controller", profile: csi}
    endpoints: [https://vcenter.example] # EDIT: as in the Seed. If its CA is private, add a caBundle.
    vsphere: {}
