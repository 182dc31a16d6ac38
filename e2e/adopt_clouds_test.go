//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

func (a *adopter) serveCloud(handler http.Handler) string {
	pair, err := tls.LoadX509KeyPair(a.Path("tls.crt"), a.Path("tls.key"))
	a.Must(err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	a.t.Cleanup(server.Close)
	return server.URL
}

// withNoFurtherFlags takes Kubermatic's Secret for each cloud from a root that was copied by hand to a clean
// exposure, and back.
func (a *adopter) withNoFurtherFlags() {
	keystone, oauth := a.serveCloud(&fakekeystone.Keystone{})+"/v3", a.serveCloud(&fakeoauth.Clouds{})
	api := a.serveCloud(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") + r.Header.Get("X-Auth-Token")
		if !strings.HasPrefix(token, APIToken("acme")) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	key := Root("by-hand")
	a.STS.AddKey(key)
	type values = map[string]string
	clouds := map[string]struct {
		spec string
		data values
	}{
		"aws": {fmt.Sprintf("endpoints: [%s], aws: {stsEndpoint: %q}", Endpoint, a.sts), values{
			"accessKeyId": key.ID, "secretAccessKey": key.Secret, "assumeRoleARN": "", "assumeRoleExternalID": "",
		}},
		"openstack": {fmt.Sprintf("endpoints: [%q], openstack: {authURL: %[1]q}", keystone), values{
			"username": "machines", "password": fakekeystone.Password, "domain": "Default", "project": "acme", "projectID": "",
			"applicationCredentialID": "", "applicationCredentialSecret": "", "token": "",
		}},
		"azure": {fmt.Sprintf("endpoints: [%q], azure: {authorityHost: %[1]q, audience: https://management.azure.com}", oauth), values{
			"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "clientSecret": fakeoauth.ClientSecret, "subscriptionID": "4444",
		}},
		"gcp": {fmt.Sprintf("endpoints: [%q], gcp: {scopes: [https://www.googleapis.com/auth/compute]}", oauth), values{
			"serviceAccount": base64.StdEncoding.EncodeToString([]byte(fakeoauth.ServiceAccount(oauth + "/token"))),
		}},
		"hetzner":      {"endpoints: ['" + api + "/v1'], http: {api: hetzner}", values{"token": APIToken("acme") + "1"}},
		"digitalocean": {"endpoints: ['" + api + "'], http: {api: digitalocean}", values{"token": APIToken("acme") + "2"}},
		"scaleway": {"endpoints: ['" + api + "'], http: {api: scaleway}", values{
			"accessKey": "SCWROOT0000000000000", "secretKey": APIToken("acme") + "3",
		}},
		"kubevirt": {"endpoints: ['" + api + "'], kubevirt: {namespaces: [acme]}", values{
			"kubeConfig": strings.Replace(kubeVirtConfig(APIToken("acme")+"4", nil), kubeVirtServer, api, 1),
		}},
	}
	var manifests []string
	for name, cloud := range clouds {
		data, err := json.Marshal(cloud.data)
		a.Must(err)
		manifests = append(manifests, fmt.Sprintf(`{apiVersion: credbroker.io/v1, kind: CredentialTemplate, metadata: {name: only-%s, namespace: credbroker},
  spec: {forEachSecret: {namespace: %s, namePrefix: %[1]s-},
    credential: {callers: [{issuer: platform, subject: "system:serviceaccount:$(name):controller"}], caBundle: %[3]q, %[4]s}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: by-hand-%[1]s, namespace: kubermatic}, stringData: %[5]s}
---
{apiVersion: v1, kind: Secret, type: %[6]s, metadata: {name: %[1]s-x7k2, namespace: %[2]s}, stringData: %[5]s}`,
			name, rootsNamespace, a.CA.PEM, cloud.spec, data, ours))
	}
	a.Apply(strings.Join(manifests, "\n---\n"))
	a.Kubectl("", "-n", "credbroker", "wait", "--for=jsonpath={.status.conditions[0].status}", "credentialtemplates", "--all")

	sources := func() (all []map[string]any) {
		list, err := a.api.Secrets("kubermatic").List(a.t.Context(), metav1.ListOptions{})
		a.Must(err)
		for _, o := range list.Items {
			o.SetResourceVersion("")
			o.SetManagedFields(nil)
			all = append(all, o.Object)
		}
		return all
	}
	before := sources()
	search := []string{"credctl", "exposure", "--roots-namespace", rootsNamespace, "--kubeconfig", a.Admin}
	found := a.wantStatus(3, search...)
	for name := range clouds {
		Contains(a.t, found, "by-hand-"+name)
		a.wantStatus(0, "credctl", "adopt", "kubermatic/by-hand-"+name, "--to", rootsNamespace+"/"+name+"-x7k2", "--kubeconfig", "proxied")
	}
	Contains(a.t, a.wantStatus(0, search...), "Clean")
	a.wantStatus(0, "credctl", "adopt", "kubermatic/by-hand-*", "--to", rootsNamespace+"/$(1)-x7k2", "--kubeconfig", "proxied", "--undo")
	if !cmp.Equal(before, sources()) {
		a.t.Error("an undo has not restored every Secret")
	}
}
