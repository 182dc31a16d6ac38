package kubevirt

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/kubeconfig"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const server = "https://cluster.test:6443"

func prepare(url string, spec object) (*minter, error) {
	var report config.Report
	set := config.ParseResource("test", "Credential", "acme", object{
		"from":      object{"envRef": object{"name": "MACHINE_ACME"}},
		"callers":   []object{{"issuer": "platform", "subject": "controller"}},
		"endpoints": []string{url},
		"kubevirt":  spec,
	}, &report)
	m := New(nil).Prepare(set.Credentials[0], &report)
	return m.(*minter), report.Err()
}

func configWith(cluster, user string) string {
	return fmt.Sprintf(`current-context: b
contexts: [{name: a, context: {cluster: a, user: a}}, {name: b, context: {cluster: b, user: b, namespace: acme}}]
clusters: [{name: b, cluster: {%s}}]
users: [{name: a, user: {exec: {command: unused}}}, {name: b, user: {%s}}]
`, cluster, user)
}

func rootOf(text string) root.Root {
	r, _ := root.Assemble(fields, func(root.Field) (secret.Value, error) { return secret.New(text), nil }, nil)
	return r
}

func TestKubeconfigsThatAreRefused(t *testing.T) {
	const at, token = "server: " + server, "token: marker"
	m, _ := prepare(server, object{})
	good := configWith(at+`/, proxy-url: ""`, token+", exec: null")
	for _, text := range []string{good, "\ufeff---\r\n" + strings.ReplaceAll(good, "\n", "\r\n") + "---\r\n"} {
		if err := m.Check(rootOf(text)); err != nil {
			t.Error(err)
		}
	}
	refused := map[string]string{
		"not spec.endpoints":             configWith("server: https://marker.test:6443", token),
		"server a second time":           configWith(at+", server: https://marker.test", token),
		"tls-server-name":                configWith(at+", tls-server-name: marker.test", token),
		"proxy-url in line 3":            configWith(at+", proxy-url: http://marker.test", token),
		"certificate-authority in line":  configWith(at+", certificate-authority: /marker", token),
		"no certificate in PEM":          configWith(at+", certificate-authority-data: YQ==", token),
		"neither token":                  configWith(at, ""),
		"not a pair":                     configWith(at, "client-key-data: YQ=="),
		"client-key-data that is not in": configWith(at, "client-key-data: marker!"),
		"line break":                     configWith(at, `token: "marker\nmarker"`),
		"leads to 0 contexts":            strings.Replace(good, "current-context: b", "", 1),
		"leads to 2 users":               strings.Replace(good, "name: a, user", "name: b, user", 1),
		"is not a kubeconfig":            "marker",
		"larger than the limit":          good + strings.Repeat("#", 256<<10),
	}
	for _, key := range []string{
		"exec", "auth-provider", "tokenFile", "client-certificate", "client-key", "as", "as-uid", "as-groups", "as-user-extra", "password",
	} {
		refused["has "+key+" in line 4"] = configWith(at, token+", "+key+": marker")
	}
	for want, text := range refused {
		if got := fmt.Sprint(m.Check(rootOf(text))); !strings.Contains(got, want) || strings.Contains(got, "marker") {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestSpecsThatAreRefused(t *testing.T) {
	for want, spec := range map[string]object{
		"resources[1]":   {"resources": []string{"pods", "serviceaccounts/token"}},
		"never relays":   {"resources": []string{"certificatesigningrequests.certificates.k8s.io"}},
		"no wildcard":    {"namespaces": []string{"*"}},
		"readSecrets[0]": {"readSecrets": []string{""}},
		"1 to 200":       {"namespaces": []string{}},
	} {
		if _, err := prepare(server, spec); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%v: got %v, want %q", spec, err, want)
		}
	}
}

func TestAClientCertificateLogsInUnderTheRootsCA(t *testing.T) {
	ca := throwaway.NewCA()
	pool, _ := pemfile.Pool(ca.PEM)
	pair, _ := tls.X509KeyPair(ca.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1"))
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	api.Config.ErrorLog = log.New(io.Discard, "", 0)
	api.TLS = &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS12,
	}
	api.StartTLS()
	defer api.Close()

	encode := base64.StdEncoding.EncodeToString
	certificate, key := ca.Issue(x509.ExtKeyUsageClientAuth)
	user := "client-certificate-data: " + encode(certificate) + ", client-key-data: " + encode(key)
	trusting := "server: " + api.URL + ", certificate-authority-data: " + encode(ca.PEM)
	m, _ := prepare(api.URL, object{})
	for text, works := range map[string]bool{
		configWith(trusting, user):                                           true,
		configWith(trusting, "token: a"):                                     false,
		configWith("insecure-skip-tls-verify: true, server: "+api.URL, user): false,
	} {
		session, err := m.Mint(t.Context(), new(authz.Policy).SelfCheck(m.doc), rootOf(text))
		if err != nil {
			t.Fatal(err)
		}
		if err := m.Probe(t.Context(), session); (err == nil) != works {
			t.Errorf("got %v for %s", err, text)
		}
	}
}

func TestThePlaceholderHasTheRootsFormAndNamespace(t *testing.T) {
	m, _ := prepare(server, object{})
	p := placeholder.New(secret.New("key"), "acme", "acme", 1)
	plain := configWith("server: "+server+", certificate-authority-data: YQ==", "token: marker")
	for text, start := range map[string]string{plain: `{"`, base64.StdEncoding.EncodeToString([]byte(plain)): "eyJ"} {
		values, _ := m.Placeholder(p, func() (root.Root, error) { return rootOf(text), nil })
		got, err := kubeconfig.Read(rootOf(values["KUBECONFIG"]).Decoded(kubeconfigField))
		isRight := got.Server == server && got.Namespace == "acme" && got.CA == "" && p.HasSecret(got.Token.Reveal())
		if err != nil || !isRight || !strings.HasPrefix(values["KUBECONFIG"], start) {
			t.Errorf("got %v and %v", values, err)
		}
	}
}
