# One Credential for each Gardener project's Secret for AWS. See docs/gardener.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label project  the name of the project whose shoots use it
#   label account  the id of the AWS account
#   label region   the shoots' region
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: gardener-aws}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: gardener, cloud: aws}
  credential:
    tenant: $(labels.project)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:machine-controller-manager", profile: machine-controller}
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: kubernetes, role: cloud-controller-manager}
        profile: cloud-controller
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app: csi, role: controller}
        profile: csi
      - issuer: platform
        subject: system:serviceaccount:shoot--$(labels.project)--*:default
        podLabels: {app.kubernetes.io/name: aws-load-balancer-controller}
        profile: cloud-controller
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:aws-custom-route-controller", profile: cloud-controller}
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:aws-ipam-controller", profile: cloud-controller}
      - {issuer: platform, subject: "system:serviceaccount:shoot--$(labels.project)--*:terraformer", profile: platform}
      # EDIT: the extension's namespace, which ends in five random characters on each seed.
      - {issuer: platform, subject: "system:serviceaccount:extension-provider-aws-xxxxx:gardener-extension-provider-aws", profile: platform}
    # Repeat the regional ones if a Secret's shoots are in several regions.
    endpoints:
      - https://ec2.$(labels.region).amazonaws.com
      - https://elasticloadbalancing.$(labels.region).amazonaws.com
      - https://sts.$(labels.region).amazonaws.com
      - https://iam.amazonaws.com
    aws:
      # The extension makes each shoot a role and an instance profile, both named NAMESPACE-nodes.
      passRoles: ["arn:aws:iam::$(labels.account):role/shoot--$(labels.project)--*"]
      iamPrefixes: ["shoot--$(labels.project)--"]
