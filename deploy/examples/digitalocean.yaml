# A DigitalOcean token, for the calls of a machine controller. See docs/api-tokens.md.
# The broker's environment needs MACHINE_ACME_DO_TOKEN, of a team that only this tenant uses.
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-digitalocean}
spec:
  tenant: acme
  from: {envRef: {name: MACHINE_ACME_DO}}
  callers:
    - {issuer: platform, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  endpoints: [https://api.digitalocean.com/v2]
  http: {api: digitalocean}
  # These rules narrow it to a machine controller. Calls that make or show a credential are refused without them too.
  rules:
    - methods: [GET]
      paths: [/v2/regions, /v2/sizes, /v2/images, /v2/images/*, /v2/droplets, /v2/droplets/*, /v2/account/keys, /v2/account/keys/*]
    - methods: [POST]
      paths: [/v2/droplets, /v2/account/keys, /v2/tags, /v2/tags/*/resources]
    - methods: [DELETE]
      paths: [/v2/droplets/*, /v2/account/keys/*, /v2/tags/*/resources]
