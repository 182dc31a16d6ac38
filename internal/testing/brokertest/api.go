package brokertest

import (
	"fmt"
	"net/http"
	"strings"
)

// API is what APICredential pairs.
const API = "https://api.cloud.test/v1"

// APIToken returns a tenant's token. It is easy to search for, and changes under every encoding.
func APIToken(tenant string) string { return "root/marker+" + tenant + "<token>0123456789abcdef" }

// ServeAPI puts a handler at API, and the tenant's token in the broker's environment.
func (r *Rig) ServeAPI(tenant string, handler http.Handler) {
	r.Setenv(Variable(tenant)+"_API_TOKEN", APIToken(tenant))
	r.Serve("api.cloud.test:443", handler)
}

// APICredential is like Credential, for one named TENANT-api that is relayed to API.
func (r *Rig) APICredential(tenant string, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %[1]s-api}
spec:
  tenant: %[1]s
  from: {envRef: {name: %s_API}}
  callers: [{issuer: platform, subject: %q}]
  endpoints: [%s]
  caBundle: %q
  http: {auth: bearer, env: API_TOKEN}
  rules:
    - {methods: [GET, HEAD, POST], paths: [/v1/servers, /v1/servers/*]}
`, tenant, Variable(tenant), Subject(tenant), API, r.CA.PEM))
}
