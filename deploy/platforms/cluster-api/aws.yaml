# One Credential for each Secret of Cluster API's provider for AWS. See docs/cluster-api.md.
# Besides the labels in matchLabels, each root's Secret needs:
#   label account  the id of the AWS account
#   label region   the clusters' region
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: cluster-api-aws}
spec:
  forEachSecret:
    namespace: credbroker-roots
    matchLabels: {platform: cluster-api, cloud: aws}
  credential:
    tenant: $(name)
    callers:
      - {issuer: platform, subject: "system:serviceaccount:capa-system:capa-controller-manager", profile: platform}
    # Repeat the regional ones if an identity's clusters are in several regions.
    endpoints:
      - https://ec2.$(labels.region).amazonaws.com
      - https://elasticloadbalancing.$(labels.region).amazonaws.com
      - https://secretsmanager.$(labels.region).amazonaws.com
      - https://ssm.$(labels.region).amazonaws.com
      - https://sts.$(labels.region).amazonaws.com
      - https://tagging.$(labels.region).amazonaws.com
    aws:
      # The roles and instance profiles that clusterawsadm makes for machines.
      passRoles:
        - arn:aws:iam::$(labels.account):role/control-plane.cluster-api-provider-aws.sigs.k8s.io
        - arn:aws:iam::$(labels.account):role/nodes.cluster-api-provider-aws.sigs.k8s.io
