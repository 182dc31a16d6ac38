package brokertest

import "github.com/credbroker/credbroker/internal/testing/fakekube"

// SecretType is what a root's Secret must have.
const SecretType = "credbroker.io/credential" //nolint:gosec // It is the name of a type.

// UseCluster makes the broker read Secrets and custom resources from a new stand-in
// for Kubernetes, besides the Rig's files. Call it before Start.
func (r *Rig) UseCluster() *fakekube.Cluster {
	cluster := fakekube.New(r.TB)
	r.BrokerOptions.Cluster = cluster.Client
	r.BrokerOptions.CRDNamespace = fakekube.Namespace
	r.BrokerOptions.SecretsDir = ""
	return cluster
}
