# A Hetzner Cloud token, for a cluster's components, each with its own rights. See docs/profiles.md.
# The broker's environment needs MACHINE_ACME_HETZNER_TOKEN, of a project that only this tenant uses.
# The service accounts are examples. deploy/platforms has those of Kubermatic and Cluster API.
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-hetzner}
spec:
  tenant: acme
  from: {envRef: {name: MACHINE_ACME_HETZNER}}
  callers:
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:machine-controller", profile: machine-controller}
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:cloud-controller", profile: cloud-controller}
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:csi", profile: csi}
  endpoints: [https://api.hetzner.cloud/v1]
  http: {api: hetzner}
