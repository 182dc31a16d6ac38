# One Credential for each Gardener project's Secret for Azure. See docs/gardener.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label project  the name of the project whose shoots use it
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: gardener-azure}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: gardener, cloud: azure}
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
        podLabels: {app: csi, role: controller-disk}
        profile: csi
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: csi, role: controller-file}
        profile: csi
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:remedy-controller-azure", profile: cloud-controller}
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:terraformer", profile: platform}
      # EDIT: the extension's namespace, which ends in five random characters on each seed.
      - {issuer: platform, subject: "system:serviceaccount:extension-provider-azure-xxxxx:gardener-extension-provider-azure", profile: platform}
    endpoints: [https://management.azure.com]
    azure:
      # The machine controller lists its VMs with this.
      allowOperations: [Microsoft.ResourceGraph/resources/action]
    relayOnly: true
