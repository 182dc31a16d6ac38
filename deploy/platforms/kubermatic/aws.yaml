# One Credential for each Kubermatic cluster on AWS, named as the cluster's namespace is. See docs/kubermatic.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label cluster-id  the Cluster's name
#   label account     the id of the AWS account
#   label region      the region of the cluster's datacenter
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: kubermatic-aws}
spec:
  forEachSecret:
    namespace: credbroker-roots
    namePrefix: cluster-
    matchLabels: {platform: kubermatic, cloud: aws}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):kubermatic-machine-controller-webhook", profile: machine-controller}
      - {issuer: platform, subject: "system:serviceaccount:$(name):usercluster-webhook", profile: machine-controller}
      - issuer: platform
        subject: system:serviceaccount:$(name):default
        podLabels: {app: aws-cloud-controller-manager}
        profile: cloud-controller
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-seed", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-webhook", profile: platform}
      - {issuer: platform, subject: "system:serviceaccount:kubermatic:kubermatic-api", profile: platform}
    endpoints:
      - https://ec2.$(labels.region).amazonaws.com
      - https://elasticloadbalancing.$(labels.region).amazonaws.com
      - https://sts.$(labels.region).amazonaws.com
      - https://iam.amazonaws.com
    aws:
      # The cloud controller always assumes this role.
      assumeRoles: ["arn:aws:iam::$(labels.account):role/kubernetes-$(labels.cluster-id)-control-plane"]
      # The first has the name of the nodes' instance profile, and the second is the role in it.
      passRoles:
        - arn:aws:iam::$(labels.account):role/kubernetes-$(labels.cluster-id)
        - arn:aws:iam::$(labels.account):role/kubernetes-$(labels.cluster-id)-worker
      # The seed controller makes these roles. Remove this if your clusters have disableIAMReconciling.
      iamPrefixes: ["kubernetes-$(labels.cluster-id)-"]
