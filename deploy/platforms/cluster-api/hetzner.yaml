# One Credential for each Secret of Cluster API's provider for Hetzner. See docs/cluster-api.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   annotation jwks  the cluster's public keys, from 'kubectl get --raw /openid/v1/jwks'
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-hetzner}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: hetzner}
  issuer: # The workload cluster, for its CSI driver. If that has a key of its own, remove this and the last caller.
    jwt:
      issuer: https://kubernetes.default.svc.cluster.local # kubeadm's default
      audience: credbroker-$(name)
      jwks: $(annotations.jwks)
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:caph-system:caph-controller-manager", profile: platform}
      # EDIT: the driver's service account. A Helm release named csi, as in the provider's guide, has csi-hcloud-csi-controller.
      - {issuer: $(name), subject: "system:serviceaccount:kube-system:hcloud-csi-controller", profile: csi}
    endpoints: [https://api.hetzner.cloud/v1]
    http: {api: hetzner}
