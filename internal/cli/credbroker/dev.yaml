# The documents of 'credbroker dev'. Edit them: the broker reloads at once.
apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: dev}
spec:
  jwt:
    issuer: https://issuer.dev.invalid
    audience: credbroker
    jwksFile: jwks.json
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-aws}
spec:
  tenant: acme
  from:
    envRef: {name: MACHINE_ACME}
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  endpoints:
    - https://ec2.eu-central-1.amazonaws.com
  aws:
    roleARN: arn:aws:iam::111122223333:role/machines
    passRoles: ["arn:aws:iam::111122223333:role/nodes"]
    revokerRoleARN: arn:aws:iam::111122223333:role/credbroker-revoker
    stsEndpoint: STAND_IN
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-aws-west}
spec:
  tenant: acme
  from:
    secretRef: {namespace: cluster-acme, name: cloud}
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  endpoints:
    - https://ec2.eu-west-1.amazonaws.com
  aws:
    roleARN: arn:aws:iam::111122223333:role/machines
    passRoles: ["arn:aws:iam::111122223333:role/nodes"]
    stsEndpoint: STAND_IN
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: acme-hetzner}
spec:
  tenant: acme
  from:
    secretRef: {namespace: cluster-acme, name: hetzner}
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-acme:cloud-controller"}
  endpoints:
    - HETZNER_URL
  http: {api: hetzner}
  caBundle: HETZNER_CA
---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: globex-hetzner}
spec:
  tenant: globex
  from:
    secretRef: {namespace: cluster-globex, name: hetzner}
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-globex:cloud-controller"}
  endpoints:
    - HETZNER_URL
  http: {api: hetzner}
  caBundle: HETZNER_CA
---
apiVersion: credbroker.io/v1
kind: Bootstrap
metadata: {name: acme}
spec:
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  secrets: [{namespace: cluster-acme, name: azure-json}]
---
# So that one token can try every command. Never make a real controller an Operator.
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: you}
spec:
  callers:
    - {issuer: dev, subject: "system:serviceaccount:cluster-acme:machine-controller"}
  verbs: [read, revoke, placeholder]
