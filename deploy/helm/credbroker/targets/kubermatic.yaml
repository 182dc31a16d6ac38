# The pods of Kubermatic that call a cloud. docs/injection.md explains the fields.

kubermatic-machine-controller:
  runsIn: control-plane
  podLabels: {app: machine-controller}
  containers: [machine-controller]
  serviceAccount: kubermatic-machine-controller
  profile: machine-controller
  caFlags: [ca-bundle]
kubermatic-machine-controller-webhook:
  runsIn: control-plane
  podLabels: {app: machine-controller-webhook}
  containers: [machine-controller, webhook]
  serviceAccount: kubermatic-machine-controller-webhook
  profile: machine-controller
  caFlags: [ca-bundle]
# In the Enterprise Edition, it looks up a Machine's size for a quota.
kubermatic-usercluster-webhook:
  runsIn: control-plane
  podLabels: {app: usercluster-webhook}
  containers: [usercluster-controller]
  serviceAccount: usercluster-webhook
  profile: machine-controller
  caFlags: [ca-bundle]

kubermatic-anexia-cloud-controller:
  runsIn: control-plane
  clouds: [anexia]
  podLabels: {app: anx-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-aws-cloud-controller:
  runsIn: control-plane
  clouds: [aws]
  podLabels: {app: aws-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-azure-cloud-controller:
  runsIn: control-plane
  clouds: [azure]
  podLabels: {app: azure-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-digitalocean-cloud-controller:
  runsIn: control-plane
  clouds: [digitalocean]
  podLabels: {app: digitalocean-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-gcp-cloud-controller:
  runsIn: control-plane
  clouds: [gcp]
  podLabels: {app: gcp-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-hetzner-cloud-controller:
  runsIn: control-plane
  clouds: [hetzner]
  podLabels: {app: hcloud-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-openstack-cloud-controller:
  runsIn: control-plane
  clouds: [openstack]
  podLabels: {app: openstack-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller
kubermatic-vsphere-cloud-controller:
  runsIn: control-plane
  clouds: [vsphere]
  podLabels: {app: vsphere-cloud-controller-manager}
  containers: [cloud-controller-manager]
  serviceAccount: default
  profile: cloud-controller

# It copies the file in its -ca-bundle to every cluster, whose control plane restarts when that changes. So the file
# stays as it is. On OpenStack and vSphere it trusts nothing else, so its agent needs a CA that you have put there.
kubermatic-seed-controller:
  runsIn: platform
  podLabels: {app.kubernetes.io/name: kubermatic-seed-controller-manager}
  containers: [controller-manager]
  serviceAccount: kubermatic-seed
  profile: platform
  authoritySecret: credbroker-authority
# It checks a Cluster's spec at the cloud.
kubermatic-webhook:
  runsIn: platform
  podLabels: {app.kubernetes.io/name: kubermatic-webhook}
  containers: [webhook]
  serviceAccount: kubermatic-webhook
  profile: platform
  caFlags: [ca-bundle]
kubermatic-api:
  runsIn: platform
  podLabels: {app.kubernetes.io/name: kubermatic-api}
  containers: [api]
  serviceAccount: kubermatic-api
  profile: platform
  caFlags: [ca-bundle]
# It and the KubeOne jobs manage external clusters, which have Secrets of their own.
kubermatic-master-controller:
  runsIn: platform
  optional: true
  podLabels: {app.kubernetes.io/name: kubermatic-master-controller-manager}
  containers: [controller-manager]
  serviceAccount: kubermatic-master
  profile: platform
kubermatic-kubeone-import:
  runsIn: control-plane
  optional: true
  podLabels: {job-name: kubeone-import}
  containers: [kubeone]
  serviceAccount: default
  profile: platform
kubermatic-kubeone-migrate:
  runsIn: control-plane
  optional: true
  podLabels: {job-name: kubeone-migrate}
  containers: [kubeone]
  serviceAccount: default
  profile: platform
kubermatic-kubeone-upgrade:
  runsIn: control-plane
  optional: true
  podLabels: {job-name: kubeone-upgrade}
  containers: [kubeone]
  serviceAccount: default
  profile: platform

# By default it uses its node's role.
kubermatic-aws-csi:
  runsIn: tenant-cluster
  clouds: [aws]
  podLabels: {app: ebs-csi-controller}
  containers: [ebs-plugin]
  serviceAccount: ebs-csi-controller-sa
  profile: csi
  optional: true
kubermatic-azure-disk-csi-controller:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi-azuredisk-controller}
  containers: [azuredisk]
  serviceAccount: csi-azuredisk-controller-sa
  profile: csi
kubermatic-azure-disk-csi-node:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi-azuredisk-node}
  containers: [azuredisk]
  serviceAccount: csi-azuredisk-node-sa
  profile: csi
kubermatic-azure-file-csi-controller:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi-azurefile-controller}
  containers: [azurefile]
  serviceAccount: csi-azurefile-controller-sa
  profile: csi
kubermatic-azure-file-csi-node:
  runsIn: tenant-cluster
  clouds: [azure]
  podLabels: {app: csi-azurefile-node}
  containers: [azurefile]
  serviceAccount: csi-azurefile-node-sa
  profile: csi
kubermatic-digitalocean-csi:
  runsIn: tenant-cluster
  clouds: [digitalocean]
  podLabels: {app: csi-do-controller}
  containers: [csi-do-plugin]
  serviceAccount: csi-do-controller-sa
  profile: csi
# The node plugin has the same label, and no key.
kubermatic-gcp-csi:
  runsIn: tenant-cluster
  clouds: [gcp]
  podLabels: {app: gcp-compute-persistent-disk-csi-driver}
  containers: [gce-pd-driver]
  serviceAccount: csi-gce-pd-controller-sa
  profile: csi
  matchServiceAccount: true
kubermatic-hetzner-csi:
  runsIn: tenant-cluster
  clouds: [hetzner]
  podLabels: {app: hcloud-csi-controller}
  containers: [hcloud-csi-driver]
  serviceAccount: hcloud-csi-controller
  profile: csi
kubermatic-openstack-csi:
  runsIn: tenant-cluster
  clouds: [openstack]
  podLabels: {app: openstack-cinder-csi, component: controllerplugin}
  containers: [cinder-csi-plugin]
  serviceAccount: csi-cinder-controller-sa
  profile: csi
kubermatic-vcd-csi-controller:
  runsIn: control-plane
  clouds: [vcd]
  podLabels: {app: csi-controller}
  containers: [vcd-csi-plugin]
  serviceAccount: vcloud-csi
  profile: csi
  matchServiceAccount: true
kubermatic-vcd-csi-node:
  runsIn: tenant-cluster
  clouds: [vcd]
  podLabels: {app: csi-vcd-nodeplugin}
  containers: [vcd-csi-plugin]
  serviceAccount: csi-vcd-node-sa
  profile: csi
kubermatic-vsphere-csi:
  runsIn: tenant-cluster
  clouds: [vsphere]
  podLabels: {app: vsphere-csi-controller}
  containers: [vsphere-csi-controller, vsphere-syncer]
  serviceAccount: vsphere-csi-controller
  profile: csi
