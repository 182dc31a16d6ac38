# The pods of Gardener that call a cloud. docs/injection.md explains the fields.

gardener-machine-controller:
  runsIn: control-plane
  podLabels: {app: kubernetes, role: machine-controller-manager}
  containers:
    - machine-controller-manager-provider-aws
    - machine-controller-manager-provider-azure
    - machine-controller-manager-provider-gcp
    - machine-controller-manager-provider-openstack
  serviceAccount: machine-controller-manager
  profile: machine-controller
  # Gardener's namespaces deny all traffic. For pods with this label, it opens the way to the chart's Service.
  addLabels: &egress {networking.resources.gardener.cloud/to-credbroker-api: allowed}
gardener-cloud-controller:
  runsIn: control-plane
  podLabels: {app: kubernetes, role: cloud-controller-manager}
  containers:
    - aws-cloud-controller-manager
    - azure-cloud-controller-manager
    - gcp-cloud-controller-manager
    - openstack-cloud-controller-manager
  serviceAccount: default
  profile: cloud-controller
  addLabels: *egress
gardener-csi:
  runsIn: control-plane
  clouds: [aws, gcp, openstack]
  podLabels: {app: csi, role: controller}
  containers: [aws-csi-driver, gcp-csi-driver, openstack-csi-driver]
  serviceAccount: default
  profile: csi
  addLabels: *egress
gardener-terraformer:
  runsIn: control-plane
  podLabels: {terraformer.gardener.cloud/purpose: infra}
  containers: [terraform]
  serviceAccount: terraformer
  profile: platform
  addLabels: *egress

gardener-aws-route-controller:
  runsIn: control-plane
  clouds: [aws]
  podLabels: {app: kubernetes, role: aws-custom-route-controller}
  containers: [aws-custom-route-controller]
  serviceAccount: aws-custom-route-controller
  profile: cloud-controller
  addLabels: *egress
gardener-aws-ipam-controller:
  runsIn: control-plane
  clouds: [aws]
  podLabels: {app: kubernetes, role: aws-ipam-controller}
  containers: [aws-ipam-controller]
  serviceAccount: aws-ipam-controller
  profile: cloud-controller
  addLabels: *egress
gardener-aws-load-balancer-controller:
  runsIn: control-plane
  clouds: [aws]
  podLabels: {app.kubernetes.io/name: aws-load-balancer-controller}
  containers: [aws-load-balancer-controller]
  serviceAccount: default
  profile: cloud-controller
  addLabels: *egress
gardener-azure-disk-csi:
  runsIn: control-plane
  clouds: [azure]
  podLabels: {app: csi, role: controller-disk}
  containers: [azure-csi-driver]
  serviceAccount: default
  profile: csi
  addLabels: *egress
gardener-azure-file-csi:
  runsIn: control-plane
  clouds: [azure]
  podLabels: {app: csi, role: controller-file}
  containers: [azure-csi-driver]
  serviceAccount: default
  profile: csi
  addLabels: *egress
gardener-azure-remedy-controller:
  runsIn: control-plane
  clouds: [azure]
  podLabels: {app: remedy-controller-azure}
  containers: [remedy-controller-azure]
  serviceAccount: remedy-controller-azure
  profile: cloud-controller
  addLabels: *egress
gardener-gcp-filestore-csi:
  runsIn: control-plane
  clouds: [gcp]
  podLabels: {app: csi-filestore, role: controller}
  containers: [gcp-filestore-driver]
  serviceAccount: default
  profile: csi
  addLabels: *egress
gardener-gcp-ingress:
  runsIn: control-plane
  clouds: [gcp]
  podLabels: {app: kubernetes, role: glbc}
  containers: [glbc]
  serviceAccount: default
  profile: cloud-controller
  addLabels: *egress
gardener-openstack-manila-csi:
  runsIn: control-plane
  clouds: [openstack]
  podLabels: {app: csi, role: driver-manila-controller}
  containers: [openstack-csi-manila-driver]
  serviceAccount: default
  profile: csi
  caFiles: [/var/run/csi-manila/ca.crt]
  addLabels: *egress

gardener-aws-extension:
  runsIn: platform
  clouds: [aws]
  podLabels: {app.kubernetes.io/name: gardener-extension-provider-aws}
  containers: [gardener-extension-provider-aws]
  serviceAccount: gardener-extension-provider-aws
  profile: platform
  addLabels: *egress
gardener-azure-extension:
  runsIn: platform
  clouds: [azure]
  podLabels: {app.kubernetes.io/name: gardener-extension-provider-azure}
  containers: [gardener-extension-provider-azure]
  serviceAccount: gardener-extension-provider-azure
  profile: platform
  addLabels: *egress
gardener-gcp-extension:
  runsIn: platform
  clouds: [gcp]
  podLabels: {app.kubernetes.io/name: gardener-extension-provider-gcp}
  containers: [gardener-extension-provider-gcp]
  serviceAccount: gardener-extension-provider-gcp
  profile: platform
  addLabels: *egress
gardener-openstack-extension:
  runsIn: platform
  clouds: [openstack]
  podLabels: {app.kubernetes.io/name: gardener-extension-provider-openstack}
  containers: [gardener-extension-provider-openstack]
  serviceAccount: gardener-extension-provider-openstack
  profile: platform
  addLabels: *egress

# It uses its node's role.
gardener-aws-efs-csi:
  runsIn: tenant-cluster
  clouds: [aws]
  podLabels: {app: csi-efs, role: driver-efs-controller}
  containers: [aws-csi-driver-efs]
  serviceAccount: efs-csi-controller-sa
  profile: csi
  optional: true
gardener-openstack-manila-csi-node:
  runsIn: tenant-cluster
  clouds: [openstack]
  podLabels: {app: csi, role: driver-manila-node}
  containers: [driver-manila-nfs-node]
  serviceAccount: csi-driver-manila-node
  profile: csi
  caFiles: [/var/run/csi-manila/ca.crt]
gardener-azure-disk-csi-node:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi, role: driver-disk}
  containers: [csi-driver]
  serviceAccount: csi-driver-node-disk
  profile: csi
  optional: true
gardener-azure-file-csi-node:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi, role: driver-file}
  containers: [csi-driver]
  serviceAccount: csi-driver-node-file
  profile: csi
  optional: true
