# The credentialsSecretRef of a MachineClass, in place of the shared cloudprovider Secret.
# It holds nothing secret, and is the same for every shoot.
apiVersion: v1
kind: Secret
metadata: {name: credbroker-machine-class}
stringData:
  workloadIdentityTokenFile: /run/credbroker/placeholder
  roleARN: arn:aws:iam::000000000000:role/credbroker
