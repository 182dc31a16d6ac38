# One Credential for each Gardener project's Secret for Google Cloud. See docs/gardener.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label project  the name of the project whose shoots use it
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: gardener-gcp}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: gardener, cloud: gcp}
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
        podLabels: {app: csi-filestore, role: controller}
        profile: csi
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: kubernetes, role: glbc}
        profile: cloud-controller
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:terraformer", profile: platform}
      # EDIT: the extension's namespace, which ends in five random characters on each seed.
      - {issuer: platform, subject: "system:serviceaccount:extension-provider-gcp-xxxxx:gardener-extension-provider-gcp", profile: platform}
    endpoints: [https://compute.googleapis.com, https://www.googleapis.com]
    gcp:
      scopes: [https://www.googleapis.com/auth/compute]
      # List each account that a worker pool names in its serviceAccount.
      # vmServiceAccounts: [nodes@PROJECT.iam.gserviceaccount.com]
    relayOnly: true
