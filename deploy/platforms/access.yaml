# Who may log in, on any platform. Apply it in the broker's namespace.

# The cluster that the broker runs in.
apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: platform}
spec:
  kubernetes: {audience: credbroker}
---
# Whoever can make a token for this account is the Operator below. It has no rights in the cluster.
apiVersion: v1
kind: ServiceAccount
metadata: {name: admin}
automountServiceAccountToken: false
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: admin}
spec:
  callers: [{issuer: platform, subject: "system:serviceaccount:credbroker:admin"}]
  verbs: [read, revoke, placeholder]
