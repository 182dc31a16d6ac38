# One Credential for each Secret of Cluster API's provider for DigitalOcean. See docs/cluster-api.md.
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-digitalocean}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: digitalocean}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capdo-system:capdo-controller-manager", profile: platform}
    endpoints: [https://api.digitalocean.com/v2]
    http: {api: digitalocean}
