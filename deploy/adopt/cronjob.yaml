# Adopts each new cluster of a Kubermatic seed on AWS, and each new key. See docs/adopt.md.
# Set the image, the two patterns, the account, the region and the namespaces of the Roles.
# The ConfigMap credbroker-ca needs the broker's ca.crt.
apiVersion: batch/v1
kind: CronJob
metadata: {name: credbroker-adopt, namespace: credbroker}
spec:
  schedule: "*/5 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0    # The next run finishes what this one began.
      activeDeadlineSeconds: 3600
      template:
        spec:
          serviceAccountName: credbroker-adopt
          restartPolicy: Never
          containers:
            - name: adopt
              image: registry.example/credbroker:0.2.0
              command: [credctl]
              args:
                - adopt
                - kubermatic/credential-aws-*
                - --to=credbroker-roots/cluster-$(1)
                # These are for deploy/platforms/kubermatic/aws.yaml.
                - --label=platform=kubermatic
                - --label=cloud=aws
                - --label=cluster-id=$(1)
                - --label=account=111122223333
                - --label=region=eu-central-1
              env:
                - {name: CREDBROKER_ADDR, value: "credbroker.credbroker.svc:8443"}
                - {name: CREDBROKER_CA_FILE, value: /identity/ca.crt}
                - {name: CREDBROKER_TOKEN_FILE, value: /identity/token}
              resources:
                requests: {cpu: 10m, memory: 64Mi}
                limits: {memory: 512Mi}
              securityContext:
                runAsNonRoot: true
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
                seccompProfile: {type: RuntimeDefault}
              volumeMounts: [{name: identity, mountPath: /identity, readOnly: true}]
          volumes:
            - name: identity
              projected:
                sources:
                  - serviceAccountToken: {audience: credbroker, path: token, expirationSeconds: 600}
                  - configMap: {name: credbroker-ca, items: [{key: ca.crt, path: ca.crt}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: credbroker-adopt, namespace: credbroker}
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: adopt, namespace: credbroker}
spec:
  callers: [{issuer: platform, subject: "system:serviceaccount:credbroker:credbroker-adopt"}]
  verbs: [read, placeholder]
---
# The platform's Secrets. For Secrets in many namespaces, add this rule to the ClusterRole instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: credbroker-adopt, namespace: kubermatic}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get, list, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: credbroker-adopt, namespace: kubermatic}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: credbroker-adopt}
subjects: [{kind: ServiceAccount, name: credbroker-adopt, namespace: credbroker}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: credbroker-adopt, namespace: credbroker-roots}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get, create, update]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: credbroker-adopt, namespace: credbroker-roots}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: credbroker-adopt}
subjects: [{kind: ServiceAccount, name: credbroker-adopt, namespace: credbroker}]
---
# Only with the right to a resource can adopt learn that a cluster lacks it, so keep the rules of the other platforms.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: credbroker-adopt}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [core.gardener.cloud], resources: [shoots, secretbindings, cloudprofiles, namespacedcloudprofiles], verbs: [list]}
  - {apiGroups: [security.gardener.cloud], resources: [credentialsbindings], verbs: [list]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [awsmanagedcontrolplanes], verbs: [list]}
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsclusters, awsclusterstaticidentities, awsclusterroleidentities, vsphereclusters, vsphereclusteridentities]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: credbroker-adopt}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: credbroker-adopt}
subjects: [{kind: ServiceAccount, name: credbroker-adopt, namespace: credbroker}]
