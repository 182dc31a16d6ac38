# One Credential for each Kubermatic cluster on OpenStack, named as the cluster's namespace is. See docs/kubermatic.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label cluster-id  the Cluster's name
#   label api-port    the port in the Cluster's status.address.url
#   annotation jwks   the cluster's public keys, from 'kubectl get --raw /openid/v1/jwks'
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: kubermatic-openstack}
spec:
  forEachSecret:
    namespace: credbroker-roots
    namePrefix: cluster-
    matchLabels: {platform: kubermatic, cloud: openstack}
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
        podLabels: {app: openstack-cloud-controller-manager}
        profile: cloud-controller
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-seed", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-webhook", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-api", profile: platform}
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
