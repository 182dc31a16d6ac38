//go:build e2e

package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"sync/atomic"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const capiType = "cluster.x-k8s.io/secret"

// A migration runs credctl through a proxy, which can act after any call to the API.
type migration struct {
	*platform
	secrets dynamic.ResourceInterface
	after   atomic.Pointer[func(*http.Request)]
}

func (m *migration) create(name string) map[string]any {
	o := &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": "Opaque", "immutable": true,
		"data": map[string]any{"binary": "AP/+gA0K", "empty": "", "text": "a2V5Cg=="},
	}}
	o.SetName(name)
	o.SetLabels(map[string]string{"case": name})
	o.SetAnnotations(map[string]string{"note": "ü \"quoted\"\n"})
	o.SetFinalizers([]string{"example.com/b", "example.com/a"})
	o.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: "1", Controller: new(true)}})
	_, err := m.secrets.Create(m.t.Context(), o, metav1.CreateOptions{})
	m.Must(err)
	return m.content(name)
}

// content is a Secret without what the API server makes up.
func (m *migration) content(name string) map[string]any {
	o, err := m.secrets.Get(m.t.Context(), name, metav1.GetOptions{})
	m.Must(err)
	for _, key := range []string{"uid", "resourceVersion", "creationTimestamp", "managedFields"} {
		delete(o.Object["metadata"].(map[string]any), key)
	}
	return o.Object
}

func (m *migration) want(name string, want map[string]any, kind string) {
	m.t.Helper()
	want["type"] = kind
	if diff := cmp.Diff(want, m.content(name)); diff != "" {
		m.t.Errorf("%s: %s", name, diff)
	}
	if _, err := m.secrets.Get(m.t.Context(), name+".credbroker-backup", metav1.GetOptions{}); err == nil {
		m.t.Errorf("%s still has its backup", name)
	}
}

func migrateCommand(args ...string) []string {
	return append([]string{"credctl", "secrets", "migrate", "--kubeconfig", "proxied", "-n", "migrating", "--type", capiType}, args...)
}

func secretsMigrate(p *platform) {
	p.Kubectl("", "create", "namespace", "migrating")
	admin, err := kube.Connect(p.Admin)
	p.Must(err)
	m := &migration{platform: p, secrets: admin.Secrets("migrating")}
	target, _ := url.Parse(p.URL)
	pool, _ := pemfile.Pool(p.ServerCA)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: pool, MinVersion: tls.VersionTLS12}},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Set("Authorization", "Bearer "+p.AdminToken)
		},
		ModifyResponse: func(resp *http.Response) error {
			if after := m.after.Load(); after != nil {
				(*after)(resp.Request)
			}
			return nil
		},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) {},
	})
	defer proxy.Close()
	p.Write("proxied", `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: "`+proxy.URL+`"}}]}`)

	m.killAfterEachCall()
	m.changedInBetween()

	before := m.create("checked")
	Contains(p.t, p.run(migrateCommand("checked", "--dry-run")...), "would get the type")
	Contains(p.t, p.fails(migrateCommand("checked", "--kubeconfig", p.account)...), "nothing was changed: you need the right to create")
	Contains(p.t, p.fails(migrateCommand("checked", "--type", "kubernetes.io/tls")...), "the new Secret would be refused")
	m.want("checked", before, "Opaque")
}

func (m *migration) killAfterEachCall() {
	for n := int32(1); ; n++ {
		name := fmt.Sprint("killed-", n)
		before, command := m.create(name), migrateCommand("--selector", "case="+name)
		var calls atomic.Int32
		started := make(chan *process, 1)
		m.after.Store(new(func(*http.Request) {
			if calls.Add(1) == n {
				_ = (<-started).stop(os.Kill)
			}
		}))
		first := m.start(command...)
		started <- first
		finished := first.wait() == nil
		m.after.Store(nil)
		Contains(m.t, m.run(command...), name)
		if m.want(name, before, capiType); finished {
			if m.t.Logf("killed after each of %d calls", n-1); n < 15 {
				m.t.Error("that is too few to be a migration")
			}
			return
		}
	}
}

func (m *migration) changedInBetween() {
	// once acts after the nth call with a method. The first DELETE is a dry run.
	once := func(method string, n int32, do func()) {
		var calls atomic.Int32
		m.after.Store(new(func(r *http.Request) {
			if r.Method == method && calls.Add(1) == n {
				do()
			}
		}))
	}
	want := m.create("edited")
	want["metadata"].(map[string]any)["labels"] = map[string]any{"case": "edited", "added": "meanwhile"}
	once(http.MethodPut, 1, func() { m.Kubectl("", "-n", "migrating", "label", "secret", "edited", "added=meanwhile") })
	m.run(migrateCommand("edited")...)
	m.want("edited", want, capiType)

	want = m.create("unbacked")
	once(http.MethodDelete, 2, func() { m.Kubectl("", "-n", "migrating", "delete", "secret", "unbacked.credbroker-backup") })
	m.run(migrateCommand("unbacked")...)
	m.want("unbacked", want, capiType)

	want = m.create("raced")
	once(http.MethodPut, 1, func() { m.run(migrateCommand("raced", "--type", "Opaque", "--kubeconfig", m.Admin)...) })
	m.run(migrateCommand("raced")...)
	m.want("raced", want, capiType)

	original := m.create("remade")
	once(http.MethodDelete, 2, func() {
		m.Kubectl("", "-n", "migrating", "create", "secret", "generic", "remade", "--from-literal=theirs=x")
	})
	Contains(m.t, m.fails(migrateCommand("remade")...), "someone else has made it anew", "remade.credbroker-backup")
	if !cmp.Equal(m.content("remade")["data"], map[string]any{"theirs": "eA=="}) || !cmp.Equal(m.content("remade.credbroker-backup")["data"], original["data"]) {
		m.t.Error("one of the two is lost")
	}
}
