package brokertest

import (
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/internal/dev/fakests"
)

const (
	// Endpoint is what Credential pairs.
	Endpoint = "https://ec2.eu-central-1.amazonaws.com"
	// STSURL is where the stand-in is, on the Network.
	STSURL = "http://127.0.0.1:1"
	// Revoker is the line that lets a Credential's sessions be denied.
	Revoker = "    revokerRoleARN: arn:aws:iam::111122223333:role/revoker\n"
	// Operator may read and revoke for all tenants.
	Operator = "system:serviceaccount:ops:on-call"
)

const baseDocuments = `apiVersion: credbroker.io/v1
kind: Issuer
metadata: {name: platform}
spec:
  jwt: {issuer: "https://platform.test", audience: credbroker, jwksFile: jwks.json}
---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: on-call}
spec:
  callers: [{issuer: platform, subject: "system:serviceaccount:ops:*"}]
  verbs: [read, revoke]
`

// Subject returns the controller of a tenant.
func Subject(tenant string) string {
	return "system:serviceaccount:cluster-" + tenant + ":machine-controller"
}

// Role returns the role of a tenant.
func Role(tenant string) string { return "arn:aws:iam::111122223333:role/" + tenant }

// Root returns the key of a tenant. Its secret is easy to search for.
func Root(tenant string) fakests.Key {
	return fakests.Key{ID: "AKIAROOT" + strings.ToUpper(tenant), Secret: "root/marker+" + tenant + "/0123456789"}
}

// Variable returns the env-ref of a tenant.
func Variable(tenant string) string {
	return "MACHINE_" + strings.ToUpper(strings.ReplaceAll(tenant, "-", "_"))
}

// Credential returns a tenant's document, with each pair of old and new text
// replaced. Lines added at its end continue spec.aws if they are indented by
// four spaces, and spec if by two.
func Credential(tenant string, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %s}
spec:
  from: {envRef: {name: %s}}
  callers: [{issuer: platform, subject: %q}]
  endpoints: [%s]
  aws:
    roleARN: %s
    stsEndpoint: %s
    passRoles: []
`, tenant, Variable(tenant), Subject(tenant), Endpoint, Role(tenant), STSURL))
}

// FromSecret returns the replacement that makes Credential read the Secret cluster-TENANT/cloud.
func FromSecret(tenant string) []string {
	return []string{"envRef: {name: " + Variable(tenant) + "}", "secretRef: {namespace: cluster-" + tenant + ", name: cloud}"}
}

// Bootstrap is like Credential. Its Secret is cluster-TENANT/azure-json.
func Bootstrap(tenant string, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Bootstrap
metadata: {name: %[1]s}
spec:
  callers: [{issuer: platform, subject: %q}]
  secrets: [{namespace: cluster-%[1]s, name: azure-json}]
`, tenant, Subject(tenant)))
}

// TenantOperator returns an Operator of one tenant, whose subject is "admin-TENANT".
func TenantOperator(tenant string) string {
	return fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Operator
metadata: {name: admin-%[1]s}
spec: {callers: [{issuer: platform, subject: admin-%[1]s}], verbs: [read, revoke], tenants: [%[1]s]}
`, tenant)
}
