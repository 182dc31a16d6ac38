# One Credential for each Secret of Cluster API's provider for OpenStack. See docs/cluster-api.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   annotation jwks  the cluster's public keys, from 'kubectl get --raw /openid/v1/jwks'
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-openstack}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: openstack}
  issuer: # The workload cluster, for its CSI driver. If that has a key of its own, remove this and the last caller.
    jwt:
      issuer: https://kubernetes.default.svc.cluster.local # kubeadm's default
      audience: credbroker-$(name)
      jwks: $(annotations.jwks)
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capo-system:capo-manager", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:orc-system:orc-controller-manager", profile: platform}
      - {issuer: $(name), subject: "system:serviceaccount:kube-system:csi-cinder-controller-sa", profile: csi}
    # EDIT: your cloud's services, from 'openstack catalog list', without the version or the project.
    endpoints:
      - https://keystone.cloud.example
      - https://nova.cloud.example
      - https://neutron.cloud.example
      - https://glance.cloud.example
      - https://octavia.cloud.example
      - https://cinder.cloud.example
    openstack:
      authURL: https://keystone.cloud.example/v3 # EDIT
    relayOnly: true
