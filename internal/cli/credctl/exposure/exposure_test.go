package exposure

import (
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/testing/fakelists"
)

type object = map[string]any

const (
	token     = "0a1b2c3d4e5f60718293a4b5c6d7e8f9"
	rootsPath = "/api/v1/namespaces/roots/secrets"
)

func parsed(text string) (o object) {
	if err := yaml.Unmarshal([]byte(text), &o); err != nil {
		panic(err)
	}
	return o
}

// secretOf takes NAMESPACE/NAME, and then keys and values in turn.
func secretOf(path string, keysAndValues ...string) object {
	namespace, name, _ := strings.Cut(path, "/")
	data := object{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		data[pair[0]] = b64(pair[1])
	}
	return object{"metadata": object{"namespace": namespace, "name": name, "uid": "u1"}, "data": data}
}

func rootOf(name string, keysAndValues ...string) object {
	o := secretOf("roots/"+name, keysAndValues...)
	o["type"] = rootType
	return o
}

func swapped(o object, source, at string) object {
	mapAt(o, "metadata")["annotations"] = object{adoption.Source: source, adoption.SwappedAt: at}
	return o
}

// home is a cluster with these Secrets.
func home(all ...any) fakelists.Lists {
	roots := slices.DeleteFunc(slices.Clone(all), func(o any) bool { return textAt(o, "metadata", "namespace") != "roots" })
	return fakelists.Lists{rootsPath: fakelists.Of(roots...), secrets.path: fakelists.Of(all...)}
}

// try returns each finding as a line. The clusters are named c0, c1 and so on.
func try(t *testing.T, s Search, clusters ...http.Handler) (lines []string, _ Summary, _ error) {
	t.Helper()
	for i, handler := range clusters {
		client, err := kube.Connect(fakelists.Serve(t, handler))
		if err != nil {
			t.Fatal(err)
		}
		reader, err := kube.NewReader(client, time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		s.Clusters = append(s.Clusters, Cluster{fmt.Sprint("c", i), reader})
	}
	s.RootsNamespace = "roots"
	s.Found = func(f Finding) {
		lines = append(lines, fmt.Sprintf("%s (%s%s) %s", f.Place, f.Encoding, f.Via, f.Root))
	}
	summary, err := s.Run(t.Context())
	return lines, summary, err
}

func finds(t *testing.T, s Search, clusters []http.Handler, want ...string) Summary {
	t.Helper()
	got, summary, err := try(t, s, clusters...)
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
	if summary.Clean != (want == nil && summary.UnreadCount+summary.Accepted == 0) {
		t.Errorf("got %+v", summary)
	}
	return summary
}

func TestCopies(t *testing.T) {
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte(noise(5, 600))}))
	seed := home(
		rootOf("hetzner", "token", token+"\n"),
		rootOf("google", "serviceAccount", b64(inJSON(object{"type": "service_account", "private_key": key}))),
		rootOf("openstack", "clouds.yaml", inYAML(object{"clouds": object{"a": object{"auth": object{
			"username": "user-0123456", "password": awkward, "project_id": "project-0123456",
		}}}})),
		rootOf("vsphere", "username", "u", "password", "First-Passw0rd", "infraManagementUserPassword", "Second-Passw0rd"),
		secretOf("roots/backup", "x", token),
		secretOf("a/public", "username", "user-0123456", "project", "project-0123456"),
		secretOf("a/csi", "cloud-sa.json", inJSON(object{"private_key": key, "other": "field"})),
		secretOf("a/managed", "data.yaml.br", brotlied(strings.Repeat("a: b\n", 50)+"password: "+b64(awkward))),
	)
	seed[configMaps.path] = fakelists.Of(object{
		"metadata": object{"namespace": "a", "name": "state"}, "binaryData": object{"user-data": b64(gzipped(token + token))},
		"data": object{"example.com.br": "text", "terraform.tfstate": inJSON(object{"password": awkward})},
	})
	seed["/apis/apps/v1/deployments"] = fakelists.Of(parsed(`{metadata: {namespace: a, name: d, annotations: {note: ` + token + `}},
spec: {template: {spec: {containers: [{args: [x, --password=Second-Passw0rd]}]}}}}`))
	for path, kind := range map[string]string{
		"kubermatic.k8c.io/v1/presets": "Preset", "example.com/v1/widgets": "Widget", "example.com/v1/gadgets": "Gadget",
		"infrastructure.cluster.x-k8s.io/v1/as": "A", "infrastructure.cluster.x-k8s.io/v2/as": "A",
		"infrastructure.cluster.x-k8s.io/v2/bs": "B",
	} {
		list := fakelists.Of(parsed(`{metadata: {name: x}, spec: {token: ` + token + `}}`))
		list.Kind = kind
		seed["/apis/"+path] = list
	}
	summary := finds(t, Search{Kinds: []string{"widgets.example.com", "none.example.com"}},
		[]http.Handler{seed, home(rootOf("hetzner", "token", token))},
		"c0: Secret roots/backup data.x (plain) hetzner",
		"c0: Secret a/csi data.cloud-sa.json (escapes) google",
		"c0: Secret a/managed data.data.yaml.br (brotli > base64) openstack",
		"c0: ConfigMap a/state binaryData.user-data (gzip) hetzner",
		"c0: ConfigMap a/state data.terraform.tfstate (escapes) openstack",
		"c0: Deployment a/d metadata.annotations.note (plain) hetzner",
		"c0: Deployment a/d spec.template.spec.containers[0].args[1] (plain) vsphere",
		"c0: Widget.example.com x spec.token (plain) hetzner",
		"c0: A.infrastructure.cluster.x-k8s.io x spec.token (plain) hetzner",
		"c0: B.infrastructure.cluster.x-k8s.io x spec.token (plain) hetzner",
		"c0: Preset.kubermatic.k8c.io x spec.token (plain) hetzner",
		"c1: Secret roots/hetzner data.token (plain) hetzner",
	)
	if summary.UnreadCount != 0 || !slices.Equal(summary.Notes, []string{"No cluster has the kind none.example.com."}) {
		t.Errorf("got %+v", summary)
	}
}

func TestFormsOfServersWithSessions(t *testing.T) {
	const user, second = "user-0123456", "Second-Passw0rd"
	for name, data := range map[string][]string{
		"vsphere":        {"username", user, "password", token, "infraManagementUserUsername", "", "infraManagementUserPassword", ""},
		"vsphere-infra":  {"username", user, "password", second, "infraManagementUserUsername", user, "infraManagementUserPassword", token},
		"vsphere-host":   {"vcenter.test.username", user, "vcenter.test.password", token},
		"vsphere-conf":   {"csi-vsphere.conf", "[VirtualCenter \"vcenter.test\"]\nuser = " + user + "\npassword = " + token},
		"vsphere-config": {"config", "[Global]\nuser = " + user + "\npassword = " + token + "\n[VirtualCenter \"a.test\"]\nport = 443"},
		"vsphere-yaml":   {"credentials.yaml", "username: " + user + "\npassword: " + token},
		"nutanix":        {"username", user, "password", token},
		"nutanix-proxy":  {"username", user, "password", token, "proxyURL", "http://proxy.test"},
		"nutanix-both":   {"username", user, "password", token, "csiUsername", user, "csiPassword", second},
		"nutanix-csi":    {"username", user, "password", second, "csiUsername", user, "csiPassword", token},
		"vcd-password":   {"username", user, "password", token, "apiToken", "", "organization", "org-0123456", "vdc", "vdc-0123456"},
		"vcd-token":      {"username", "", "password", "", "apiToken", token, "organization", "org-0123456", "vdc", "vdc-0123456"},
		"vcd-csi":        {"refreshToken", token},
	} {
		t.Run(name, func(t *testing.T) {
			copied := secretOf("a/b", "x", token, "public", user+" org-0123456 vdc-0123456 http://proxy.test")
			summary := finds(t, Search{}, []http.Handler{home(rootOf(name, data...), copied)}, "c0: Secret a/b data.x (plain) "+name)
			if summary.UnreadCount != 0 {
				t.Errorf("got %+v", summary)
			}
		})
	}
}

func TestNamesShowNoSecret(t *testing.T) {
	finds(t, Search{}, []http.Handler{home(
		rootOf("is-"+token, "token", token),
		rootOf("mixed", "token", "MixedCase0123"),
		rootOf("weak", "token", "hunter2"),
		secretOf(token+"/a", "x\x1b[2J", "MixedCase0123"),
		secretOf("a/mixedcase0123", "k-"+b64(token), "", "hunter2.token", "hunter2"),
	)},
		`c0: Secret [hidden]/a data.x\x1b[2J (plain) mixed`,
		"c0: Secret [hidden]/a metadata.namespace (plain) [hidden] uid=u1",
		"c0: Secret a/[hidden] uid=u1 data.[hidden] (plain) weak",
		"c0: Secret a/[hidden] uid=u1 data.[hidden] (the key's name > base64) [hidden] uid=u1",
	)
}

func TestRootsThatCannotBeSearchedInFull(t *testing.T) {
	cluster := home(
		rootOf("weak", "username", "u", "password", "admin"),
		rootOf("odd", "blob", "odd-0123456789", "user", "user-0123456"),
		rootOf("broken", "clouds.yaml", "clouds: {a: {auth: {password: Pa55word-0123"),
		rootOf("file", "settings", "login: me\nphrase: inside-0123456789"),
		rootOf("empty", "region", "eu-central-1"),
		rootOf("swapped", "accessKeyId", stand.KeyID(), "secretAccessKey", "derived/0123456789"),
		secretOf("roots/opaque", "token", token),
		secretOf("a/b", "x", "odd-0123456789", "y", "user-0123456 derived/0123456789 admin", "z", token),
	)
	summary := finds(t, Search{}, []http.Handler{cluster}, "c0: Secret a/b data.x (plain) odd")
	for _, want := range []string{
		"roots/weak has a short", "roots/odd is in no known form", "roots/opaque looks like a root",
		`"name":"file","reason":"has a file in no known form`, `"name":"broken","reason":"is damaged`,
		`"name":"empty","reason":"holds nothing`, `"name":"swapped","reason":"holds a placeholder`,
	} {
		if !strings.Contains(inJSON(summary), want) {
			t.Errorf("no %q in %s", want, inJSON(summary))
		}
	}
	finds(t, Search{RootTypes: []string{""}}, []http.Handler{cluster},
		"c0: Secret a/b data.x (plain) odd", "c0: Secret a/b data.z (plain) opaque")
	if _, _, err := try(t, Search{}, home(secretOf("roots/opaque", "token", token))); !errors.Is(err, ErrNoRoots) {
		t.Errorf("with no root, got %v", err)
	}
}

func TestOpaqueRoots(t *testing.T) {
	opaque := func(name, value string) object {
		o := secretOf("roots/"+name, "token", value)
		o["type"] = "Opaque"
		return o
	}
	byHand, copied := opaque("by-hand", token), secretOf("a/b", "x", token)
	finds(t, Search{}, []http.Handler{home(byHand)})
	finds(t, Search{}, []http.Handler{home(byHand, copied)}, "c0: Secret a/b data.x (plain) by-hand")
	finds(t, Search{}, []http.Handler{home(rootOf("other", "token", "other-0123456789"), byHand, copied)},
		"c0: Secret a/b data.x (plain) by-hand")
	finds(t, Search{}, []http.Handler{home(byHand, rootOf("typed", "token", token))},
		"c0: Secret roots/by-hand data.token (plain) typed")
	finds(t, Search{}, []http.Handler{home(byHand, opaque("swapped", stand.Secret().Reveal()))})
}

func TestAcceptingWhatCannotBeRead(t *testing.T) {
	const zip = "PK\x03\x04"
	cluster := home(rootOf("a", "token", token), secretOf("a/jar", "x", zip), secretOf("b/jar", "x", zip+token),
		secretOf("b/other", "x", zip), rootOf("empty", "region", "eu-central-1"))
	summary := finds(t, Search{Accept: []string{"*/jar", "roots/*"}}, []http.Handler{cluster}, "c0: Secret b/jar data.x (plain) a")
	if summary.Accepted != 2 || summary.UnreadCount != 2 {
		t.Errorf("got %+v", summary)
	}
	cluster = home(rootOf("a", "token", token), secretOf("a/jar", "x", zip))
	if summary := finds(t, Search{Accept: []string{"a/jar"}}, []http.Handler{cluster}); summary.Clean || summary.UnreadCount != 0 {
		t.Errorf("got %+v", summary)
	}
}

func TestRootOnTrial(t *testing.T) {
	finds(t, Search{}, []http.Handler{home(
		rootOf("a", "token", "old-0123456789", adoption.NextPrefix+"token", token, adoption.StampKey, "stamp-0123456789"),
		secretOf("a/b", "new", token, "old", "old-0123456789", "stamp", "stamp-0123456789"),
	)}, "c0: Secret a/b data.new (plain) a", "c0: Secret a/b data.old (plain) a")
}

func TestPagesAndSharedRoots(t *testing.T) {
	cluster := home(rootOf("a", "token", token), rootOf("b", "token", token), rootOf("c", "token", token))
	cluster[pods.path] = fakelists.List{Length: 1201, Item: func(i int) any {
		return object{"metadata": object{"name": "p"}, "spec": object{"x": strings.Repeat(token, i/1200)}}
	}}
	if summary := finds(t, Search{}, []http.Handler{cluster}, "c0: Pod p spec.x (plain) a"); summary.Objects != 1204 {
		t.Errorf("got %+v", summary)
	}
}

func TestNeverCleanIfSomethingIsUnread(t *testing.T) {
	finds(t, Search{}, []http.Handler{home(rootOf("a", "token", token)), fakelists.Lists{}})

	many := func(status int) fakelists.List {
		return fakelists.List{Length: 600, Item: func(int) any { return object{} }, Status: status, FailAt: 550}
	}
	answering := func(path, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != path {
				fakelists.Lists{}.ServeHTTP(w, r)
				return
			}
			_, _ = io.WriteString(w, body)
		}
	}
	for name, cluster := range map[string]http.Handler{
		"forbidden":             fakelists.Lists{"/apis/cluster.k8s.io/v1alpha1/machines": {Status: http.StatusForbidden}},
		"no Secrets":            fakelists.Lists{secrets.path: {Status: http.StatusNotFound}},
		"an expired token":      fakelists.Lists{pods.path: many(http.StatusGone)},
		"a lost second page":    fakelists.Lists{"/apis/batch/v1/jobs": many(http.StatusNotFound)},
		"a group that is down":  fakelists.Lists{"/apis/core.gardener.cloud/v1": {Status: http.StatusServiceUnavailable}},
		"not logged in":         fakelists.Lists{"/apis": {Status: http.StatusUnauthorized}},
		"damaged gzip":          home(secretOf("a/b", "x", gzipped(noise(6, 99))[:40])),
		"damaged brotli":        home(secretOf("a/b", "x.br", brotlied(noise(6, 99))[:40])),
		"no API server":         answering("/apis", "{}"),
		"no list":               answering(secrets.path, "{}"),
		"a list cut short":      answering(secrets.path, `{"items": [{}`),
		"a list without an end": answering(secrets.path, `{"items": [], "metadata": {"continue": "x"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			if summary := finds(t, Search{}, []http.Handler{home(rootOf("a", "token", token)), cluster}); summary.UnreadCount != 1 {
				t.Errorf("got %+v", summary)
			}
		})
	}
}
