# The pods of Cluster API that call a cloud. docs/injection.md explains the fields.

cluster-api-aws:
  runsIn: platform
  clouds: [aws]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-aws}
  containers: [manager]
  serviceAccount: capa-controller-manager
  profile: platform
cluster-api-azure:
  runsIn: platform
  clouds: [azure]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-azure}
  containers: [manager]
  serviceAccount: capz-manager
  profile: platform
cluster-api-azure-service-operator:
  runsIn: platform
  clouds: [azure]
  podLabels: {app.kubernetes.io/name: azure-service-operator}
  containers: [manager]
  serviceAccount: azureserviceoperator-default
  profile: platform
cluster-api-digitalocean:
  runsIn: platform
  clouds: [digitalocean]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-digitalocean}
  containers: [manager]
  serviceAccount: capdo-controller-manager
  profile: platform
cluster-api-gcp:
  runsIn: platform
  clouds: [gcp]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-gcp}
  containers: [manager]
  serviceAccount: capg-manager
  profile: platform
cluster-api-hetzner:
  runsIn: platform
  clouds: [hetzner]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-hetzner}
  containers: [manager]
  serviceAccount: caph-controller-manager
  profile: platform
cluster-api-openstack:
  runsIn: platform
  clouds: [openstack]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-openstack}
  containers: [manager]
  serviceAccount: capo-manager
  profile: platform
# Many other controllers have this label.
cluster-api-openstack-resource-controller:
  runsIn: platform
  clouds: [openstack]
  podLabels: {control-plane: controller-manager}
  containers: [manager]
  serviceAccount: orc-controller-manager
  profile: platform
  matchServiceAccount: true
cluster-api-vsphere:
  runsIn: platform
  clouds: [vsphere]
  podLabels: {cluster.x-k8s.io/provider: infrastructure-vsphere}
  containers: [manager]
  serviceAccount: capv-manager
  profile: platform

# A workload cluster runs these if you install them, with the labels of their own projects' manifests.
cluster-api-hetzner-cloud-controller:
  runsIn: tenant-cluster
  clouds: [hetzner]
  podLabels: {app: hcloud-cloud-controller-manager}
  containers: [hcloud-cloud-controller-manager]
  serviceAccount: hcloud-cloud-controller-manager
  matchServiceAccount: true # Kubermatic's has the same label, and runs elsewhere.
  profile: cloud-controller
cluster-api-hetzner-csi:
  runsIn: tenant-cluster
  clouds: [hetzner]
  podLabels: {app.kubernetes.io/name: hcloud-csi, app.kubernetes.io/component: controller}
  containers: [hcloud-csi-driver]
  serviceAccount: hcloud-csi-controller
  profile: csi
cluster-api-openstack-cloud-controller:
  runsIn: tenant-cluster
  clouds: [openstack]
  podLabels: {k8s-app: openstack-cloud-controller-manager}
  containers: [openstack-cloud-controller-manager]
  serviceAccount: cloud-controller-manager
  profile: cloud-controller
cluster-api-openstack-csi:
  runsIn: tenant-cluster
  clouds: [openstack]
  podLabels: {app: csi-cinder-controllerplugin}
  containers: [cinder-csi-plugin]
  serviceAccount: csi-cinder-controller-sa
  profile: csi
cluster-api-vsphere-cloud-controller:
  runsIn: tenant-cluster
  clouds: [vsphere]
  podLabels: {app: vsphere-cpi}
  containers: [vsphere-cpi]
  serviceAccount: cloud-controller-manager
  profile: cloud-controller
cluster-api-vsphere-csi:
  runsIn: tenant-cluster
  clouds: [vsphere]
  podLabels: {app: vsphere-csi-controller}
  containers: [vsphere-csi-controller, vsphere-syncer]
  serviceAccount: vsphere-csi-controller
  profile: csi
