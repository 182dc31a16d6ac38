# One Credential for each of a Kubermatic platform's clusters on Hetzner. See docs/templates.md.
# A new tenant is one Secret in credbroker-roots, which has the name of the cluster's namespace:
#
#   apiVersion: v1
#   kind: Secret
#   metadata: {name: cluster-acme, namespace: credbroker-roots, labels: {cloud: hetzner}}
#   type: credbroker.io/credential
#   stringData: {token: THE-TOKEN}
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: kkp-hetzner}
spec:
  forEachSecret:
    namespace: credbroker-roots
    namePrefix: cluster-
    matchLabels: {cloud: hetzner}    # Remove this with --secrets-dir, where a Secret has no labels.
  credential:
    tenant: $(name)
    callers:
      - issuer: platform
        subject: system:serviceaccount:$(name):kubermatic-machine-controller
        profile: machine-controller
      - issuer: platform
        subject: system:serviceaccount:$(name):kubermatic-machine-controller-webhook
        profile: machine-controller
      - issuer: platform
        subject: system:serviceaccount:kubermatic:kubermatic-seed
        profile: platform
    endpoints: [https://api.hetzner.cloud/v1]
    http: {api: hetzner}
