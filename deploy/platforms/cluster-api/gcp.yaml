# One Credential for each Secret of Cluster API's provider for Google Cloud. See docs/cluster-api.md.
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-gcp}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: gcp}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capg-system:capg-manager", profile: platform}
    endpoints: [https://compute.googleapis.com, https://www.googleapis.com]
    gcp:
      scopes: [https://www.googleapis.com/auth/compute]
      # List the account that your GCPMachines name in serviceAccounts. Their default, 'default', is refused.
      # vmServiceAccounts: [nodes@PROJECT.iam.gserviceaccount.com]
    relayOnly: true
