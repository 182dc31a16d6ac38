# One Credential for each Secret of Cluster API's provider for Azure. See docs/cluster-api.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label tenant-id  the AzureClusterIdentity's tenantID
#   label client-id  its real clientID
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-azure}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: azure}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capz-system:capz-manager", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:capz-system:azureserviceoperator-default", profile: platform}
    endpoints: [https://management.azure.com]
    azure:
      tenantID: $(labels.tenant-id)
      clientID: $(labels.client-id)
    relayOnly: true
