# A DigitalOcean token, for a cluster's components, each with its own rights. See docs/profiles.md.
# The broker's environment needs MACHINE_ACME_DO_TOKEN, of a team that only this tenant uses.
# The service accounts are examples. deploy/platforms has those of Kubermatic and Cluster API.
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-digitalocean}
spec:
  tenant: acme
  from: {envRef: {name: MACHINE_ACME_DO}}
  callers:
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:machine-controller", profile: machine-controller}
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:cloud-controller", profile: cloud-controller}
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:csi", profile: csi}
  endpoints: [https://api.digitalocean.com/v2]
  http: {api: digitalocean}
