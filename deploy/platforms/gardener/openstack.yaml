# One Credential for each Gardener project's Secret for OpenStack. See docs/gardener.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label project  the name of the project whose shoots use it
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: gardener-openstack}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: gardener, cloud: openstack}
  credential:
    tenant: $(labels.project)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:machine-controller-manager", profile: machine-controller}
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: kubernetes, role: cloud-controller-manager}
        profile: cloud-controller
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: csi, role: controller}
        profile: csi
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: csi, role: driver-manila-controller}
        profile: csi
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:terraformer", profile: platform}
      # EDIT: the extension's namespace, which ends in five random characters on each seed.
      - {issuer: platform, subject: "system:serviceaccount:extension-provider-openstack-xxxxx:gardener-extension-provider-openstack", profile: platform}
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
