//go:build e2e

package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const adoptionTemplate = `apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: aws}
spec:
  forEachSecret: {namespace: credbroker-roots, namePrefix: cluster-}
  credential:
    callers: [{issuer: platform, subject: "system:serviceaccount:$(name):machine-controller"}]
    endpoints: [%s]
    aws: {stsEndpoint: %q}
`

// An adopter runs credctl with the rights of deploy/adopt. A proxy carries its calls to the API server and the broker.
type adopter struct {
	*platform
	api   *kube.Client
	after atomic.Pointer[func(*http.Response)]
}

func newAdopter(t *testing.T) *adopter {
	a := &adopter{platform: newPlatform(t)}
	manifest, err := os.ReadFile("../deploy/adopt/cronjob.yaml")
	a.Must(err)
	a.Apply("{apiVersion: v1, kind: Namespace, metadata: {name: kubermatic}}\n---\n" + string(manifest))
	a.resource(fmt.Sprintf(adoptionTemplate, Endpoint, a.sts))
	a.serveAsPod()
	a.api, err = kube.Connect(a.Admin)
	a.Must(err)

	broker := &url.URL{Scheme: "https", Host: a.await(a.broker, `msg=serving .*addr=(\S+)`)}
	cluster, err := url.Parse(a.URL)
	a.Must(err)
	trust := a.TLS()
	trust.RootCAs.AppendCertsFromPEM(a.ServerCA)
	proxy := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			if strings.HasPrefix(r.In.URL.Path, "/credbroker.v1.") {
				r.SetURL(broker)
			} else {
				r.SetURL(cluster)
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			if after := a.after.Load(); after != nil { //nolint:bodyclose // The proxy closes it.
				(*after)(resp)
			}
			return nil
		},
		ErrorLog: log.New(io.Discard, "", 0),
	})
	pair, err := tls.LoadX509KeyPair(a.Path("tls.crt"), a.Path("tls.key"))
	a.Must(err)
	proxy.EnableHTTP2, proxy.TLS = true, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	t.Cleanup(proxy.Close)

	token := func(flags ...string) string {
		return strings.TrimSpace(a.Kubectl("", append([]string{"-n", "credbroker", "create", "token", "credbroker-adopt"}, flags...)...))
	}
	a.Write("proxied", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}], users: [{name: u, user: {token: %q}}]}`, proxy.URL, token()))
	a.env = append(a.env, "CREDBROKER_ADDR="+proxy.Listener.Addr().String(),
		"CREDBROKER_TOKEN_FILE="+a.Write("adopter", token("--audience", "credbroker")))
	return a
}

func adoptCommand(id string, flags ...string) []string {
	return append([]string{
		"credctl", "adopt", "kubermatic/credential-aws-" + id, "--to", rootsNamespace + "/cluster-" + id, "--kubeconfig", "proxied",
	}, flags...)
}

// save applies a key as a tenant would, without the cost of starting kubectl, and returns the Secret.
func (a *adopter) save(id string, key fakests.Key) map[string]any {
	file := fmt.Sprintf("\ufeff[default]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s\r\n", key.ID, key.Secret)
	encoded := base64.StdEncoding.EncodeToString([]byte(file))
	o := &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "data": map[string]any{"credentials": encoded, "binary": "AP/+gA0K", "empty": ""},
	}}
	o.SetName("credential-aws-" + id)
	o.SetLabels(map[string]string{"by": "tenant"})
	o.SetAnnotations(map[string]string{"kubectl.kubernetes.io/last-applied-configuration": encoded})
	_, err := a.api.Secrets("kubermatic").Apply(a.t.Context(), o.GetName(), o, metav1.ApplyOptions{FieldManager: "tenant", Force: true})
	a.Must(err)
	return a.source(id).Object
}

func (a *adopter) source(id string) *kube.Object {
	o, err := a.api.Secrets("kubermatic").Get(a.t.Context(), "credential-aws-"+id, metav1.GetOptions{})
	a.Must(err)
	o.SetResourceVersion("")
	o.SetManagedFields(nil)
	return o
}

// holds reports whether a Secret has a key in force. A missing Secret has none.
func (a *adopter) holds(namespace, name string, key fakests.Key) bool {
	file, _ := a.api.Value(a.t.Context(), "Secret", namespace, name, "credentials")
	return strings.Contains(file, key.Secret)
}

func (a *adopter) wantAdopted(id string, key fakests.Key) {
	a.t.Helper()
	file, err := a.api.Value(a.t.Context(), "Secret", "kubermatic", "credential-aws-"+id, "credentials")
	a.Must(err)
	Contains(a.t, file, "\ufeff[default]\r\naws_access_key_id = CRBK")
	root, err := a.api.Secrets(rootsNamespace).Get(a.t.Context(), "cluster-"+id, metav1.GetOptions{})
	a.Must(err)
	_, isMarked := adoption.SwapTime(root.GetAnnotations())
	if !isMarked || strings.Contains(file, key.Secret) || !a.holds(rootsNamespace, "cluster-"+id, key) || a.source(id).GetAnnotations() != nil {
		a.t.Fatalf("%s is not adopted", id)
	}
}

// killAfter ends credctl with SIGKILL once its nth call has taken effect. It reports false if there was no such call.
func (a *adopter) killAfter(n int32, id string, key fakests.Key, flags ...string) bool {
	var calls atomic.Int32
	var hasWritten atomic.Bool
	started := make(chan *process, 1)
	a.after.Store(new(func(resp *http.Response) {
		if resp.Request.Method != http.MethodGet && strings.HasPrefix(resp.Request.URL.Path, "/api/") {
			hasWritten.Store(true)
		}
		isWaiting := hasWritten.Load() && resp.Header.Get("Grpc-Status") != "" // How often it asks varies.
		if !isWaiting && calls.Add(1) == n {
			_ = (<-started).stop(os.Kill)
		}
	}))
	first := a.start(adoptCommand(id, flags...)...)
	started <- first
	err := first.wait()
	a.after.Store(nil)
	isKilled := calls.Load() >= n
	if isKilled != (err != nil) {
		a.t.Fatalf("after %d of %d calls: %v\n%s", calls.Load(), n, err, first.out)
	}
	if !a.holds("kubermatic", "credential-aws-"+id, key) && !a.holds(rootsNamespace, "cluster-"+id, key) {
		a.t.Fatalf("the root is lost after call %d", n)
	}
	return isKilled
}

func (a *adopter) killAfterEachCall() {
	kills := map[string]int{}
	for n := int32(1); ; n++ {
		id := fmt.Sprint("killed", n)
		var saved map[string]any
		var key fakests.Key
		isAnyKilled := false
		for _, step := range []string{"first", "second", "undo"} {
			var flags []string
			if step == "undo" {
				flags = []string{"--undo"}
			} else {
				key = Root(id + step)
				a.STS.AddKey(key)
				saved = a.save(id, key)
			}
			if a.killAfter(n, id, key, flags...) {
				kills[step]++
				isAnyKilled = true
				a.run(adoptCommand(id, flags...)...)
			}
			if step != "undo" {
				a.wantAdopted(id, key)
			}
		}
		if diff := cmp.Diff(saved, a.source(id).Object); diff != "" {
			a.t.Fatalf("after an undo, %s differs: %s", id, diff)
		}
		if !isAnyKilled {
			break
		}
	}
	a.t.Logf("killed after each call: %v", kills)
	if kills["first"] < 12 || kills["second"] <= kills["first"] || kills["undo"] < 5 {
		a.t.Error("those are too few calls")
	}
}

// wantStatus returns stdout and stderr.
func (a *adopter) wantStatus(status int, words ...string) string {
	a.t.Helper()
	out, err := a.command(words...).CombinedOutput()
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	}
	if text := WithoutRequestIDs(string(out)); got != status || strings.Contains(text, "marker") || strings.Contains(text, "CRBK") {
		a.t.Fatalf("%q: status %d, want %d and no value:\n%s", words, got, status, out)
	}
	return string(out)
}

// asTheCronJob runs its arguments over a good Secret, one with a bad key, one whose pod has no agent, and those undone.
func (a *adopter) asTheCronJob() {
	var args []string
	a.Must(json.Unmarshal([]byte(a.Kubectl("", "-n", "credbroker", "get", "cronjob", "credbroker-adopt", "-o", "jsonpath={..containers[0].args}")), &args))
	command := slices.Concat([]string{"KUBECONFIG=proxied", "credctl"}, args)
	for _, id := range []string{"acme", "good"} {
		a.STS.AddKey(Root(id))
		a.save(id, Root(id))
	}
	a.save("bad", Root("bad"))
	podToken(a.Cluster, "bare", "chosen", false)

	Contains(a.t, a.wantStatus(3, append(command, "--dry-run")...), "would be adopted", "the pod cluster-acme/bare")
	if a.holds(rootsNamespace, "cluster-good", Root("good")) {
		a.t.Error("a dry run has written a root")
	}
	Contains(a.t, a.wantStatus(1, command...), "credential-aws-acme: refused (agent)", "credential-aws-bad: failed: the cloud refused",
		"credential-aws-good: adopted", "credential-aws-killed1: skipped")
	a.wantAdopted("good", Root("good"))

	Contains(a.t, a.wantStatus(3, adoptCommand("good", "--to", rootsNamespace+"/cluster-killed1")...), "another source")
	a.wantStatus(2, adoptCommand("good", "--ignore", "agent")...)
	a.Kubectl("", "-n", "cluster-acme", "delete", "pod", "bare", "--force")
	elsewhere := a.Kubeconfig(accountToken(a.Cluster))
	Contains(a.t, a.wantStatus(1, adoptCommand("acme", "--pods-kubeconfig", elsewhere)...), "listing pods", "forbidden")

	a.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: csi, namespace: cluster-acme, labels: {app: own-csi}},
  spec: {serviceAccountName: machine-controller, containers: [{name: c, image: c}]}}`)
	targets := a.Write("targets.yaml", "own-csi: {runsIn: tenant-cluster, podLabels: {app: own-csi}}")
	Contains(a.t, a.wantStatus(3, adoptCommand("bad", "--targets", targets, "--tenant-kubeconfig", a.Admin)...),
		"cluster-acme/csi in "+a.Admin+" has no agent", "refused (caller)")

	var report struct {
		Results []struct{ Credential, Outcome string }
	}
	a.Must(json.Unmarshal([]byte(a.run(adoptCommand("acme", "-o", "json", "--ignore-pods", "*/csi", "--roots-kubeconfig", a.Admin)...)), &report))
	Contains(a.t, fmt.Sprint(report), "[{cluster-acme adopted}]")
}

func TestAdopt(t *testing.T) {
	t.Parallel()
	a := newAdopter(t)
	a.withNoFurtherFlags()
	a.killAfterEachCall()
	a.asTheCronJob()
	if strings.Contains(a.broker.out.String()+a.auditLog(), "root/marker") {
		t.Error("a root has leaked")
	}
}
