# One Credential for each Secret of Cluster API's provider for vSphere. See docs/cluster-api.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   annotation jwks  the cluster's public keys, from 'kubectl get --raw /openid/v1/jwks'
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-vsphere}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: vsphere}
  issuer: # The workload cluster, for its CSI driver. If that has a key of its own, remove this and the last caller.
    jwt:
      issuer: https://kubernetes.default.svc.cluster.local # kubeadm's default
      audience: credbroker-$(name)
      jwks: $(annotations.jwks)
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capv-system:capv-manager", profile: platform}
      - {issuer: $(name), subject: "system:serviceaccount:vmware-system-csi:vsphere-csi-controller", profile: csi}
    endpoints: [https://vcenter.example] # EDIT: as in the VSphereCluster. If its CA is private, add a caBundle.
    vsphere: {}
