//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/kubetest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const poolLabel = "node-restriction.kubernetes.io/pool"

// A platform is a cluster with the chart installed, and the broker run as its pod would be.
type platform struct {
	*world
	*kubetest.Cluster
	sts, account string
	arguments    []string
	broker       *process
	rpc          pb.CredentialServiceClient
}

func newPlatform(t *testing.T) *platform {
	p := &platform{world: newWorld(t), Cluster: kubetest.Start(t)}
	sts := httptest.NewServer(p.STS)
	t.Cleanup(sts.Close)
	p.sts = sts.URL
	p.STS.AddRole(Role("acme"), fakests.Role{})

	chart, err := filepath.Abs("../deploy/helm/credbroker")
	p.Must(err)
	rendered := p.run("helm", "template", "credbroker", chart, "-n", "credbroker", "--include-crds",
		"--set", "rbac.readNodes=true,rootsNamespaces={"+rootsNamespace+"}")
	p.Kubectl("", "create", "namespace", "credbroker")
	p.Kubectl("", "create", "namespace", rootsNamespace)
	p.Kubectl(rendered, "apply", "-f", "-")
	p.Kubectl("", "wait", "--for=condition=Established", "crd", "--all")
	p.account = p.Kubeconfig(strings.TrimSpace(p.Kubectl("", "-n", "credbroker", "create", "token", "credbroker")))
	p.Must(yaml.Unmarshal([]byte(p.Kubectl("", "-n", "credbroker", "get", "deployment", "credbroker", "-o", "jsonpath={.spec.template.spec.containers[0].args}")), &p.arguments))

	p.Apply(tenantAccount + `---
{apiVersion: v1, kind: Node, metadata: {name: chosen, labels: {` + poolLabel + `: controllers}}}
---
{apiVersion: v1, kind: Node, metadata: {name: other, labels: {node-role.kubernetes.io/control-plane: ""}}}
`)
	p.resource("{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: platform}, spec: {kubernetes: {}}}")
	return p
}

const tenantAccount = `{apiVersion: v1, kind: Namespace, metadata: {name: cluster-acme}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: machine-controller, namespace: cluster-acme}}
`

// serveAsPod changes only what a pod gets from its mounts and its own network.
func (p *platform) serveAsPod(flags ...string) {
	p.broker = p.start(slices.Concat([]string{"credbroker"}, p.arguments, []string{
		"--kubeconfig", p.account, "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0",
		"--tls-cert", "tls.crt", "--tls-key", "tls.key", "--data-dir", "data", "--audit-log", "audit.log", "--log-format", "text",
		"--placeholder-key-file", "placeholder.key",
	}, flags)...)
	conn, err := grpc.NewClient(p.await(p.broker, `msg=serving .*addr=(\S+)`), grpc.WithTransportCredentials(credentials.NewTLS(p.TLS())))
	p.Must(err)
	p.t.Cleanup(func() { _ = conn.Close() })
	p.rpc = pb.NewCredentialServiceClient(conn)
}

func (p *platform) resource(manifest string) {
	p.Kubectl(manifest, "apply", "-n", "credbroker", "-f", "-")
}

// credential reads the Secret of its own name.
func (p *platform) credential(name string, oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(Credential("acme", "{name: acme}", "{name: "+name+"}", STSURL, p.sts,
		FromSecret("acme")[0], "secretRef: {namespace: cluster-acme, name: "+name+"}")) + "  tenant: acme\n"
}

func (p *platform) secret(name, kind string, key fakests.Key) {
	p.STS.AddKey(key)
	p.Apply(fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: cluster-acme}, type: %s, stringData: {accessKeyId: %q, secretAccessKey: %q}}",
		name, kind, key.ID, key.Secret+"\n"))
}

func podToken(c *kubetest.Cluster, name, node string, hostNetwork bool) string {
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: cluster-acme},
  spec: {serviceAccountName: machine-controller, nodeName: %s, hostNetwork: %v, containers: [{name: c, image: c}]}}`, name, node, hostNetwork))
	return accountToken(c, "--audience", "credbroker", "--bound-object-kind", "Pod", "--bound-object-name", name)
}

func accountToken(c *kubetest.Cluster, flags ...string) string {
	return strings.TrimSpace(c.Kubectl("", append([]string{"-n", "cluster-acme", "create", "token", "machine-controller"}, flags...)...))
}

func (p *platform) issue(token, name string) fault.Reason {
	_, err := p.rpc.Issue(p.t.Context(), &pb.IssueRequest{Ref: Ref(name), Endpoint: Endpoint}, grpc.PerRPCCredentials(Header("Bearer "+token)))
	return Reason(err)
}

// gets waits for a verdict, and wants each of details in its audit line.
func (p *platform) gets(token, name string, want fault.Reason, details ...string) {
	p.t.Helper()
	start := time.Now()
	p.eventually(fmt.Sprintf("%q for %s", want, name), func() bool {
		time.Sleep(40 * time.Millisecond)
		return p.issue(token, name) == want
	})
	p.t.Logf("%q for %s after %v", want, name, time.Since(start).Round(time.Millisecond))
	lines := regexp.MustCompile(`.*"action":"Issue".*`).FindAllString(p.auditLog(), -1)
	Contains(p.t, lines[len(lines)-1], details...)
}

func (p *platform) condition(name, kind, want string) {
	p.t.Helper()
	p.eventually(kind+" of "+name+" to be "+want, func() bool {
		return regexp.MustCompile(want).MatchString(p.Kubectl("", "-n", "credbroker", "get", "credentials", name, "-o",
			`jsonpath={range .status.conditions[?(@.type=="`+kind+`")]}{.status} {.reason} {.message}{end}`))
	})
}

func (p *platform) metrics() string {
	resp, err := http.Get("http://" + p.await(p.broker, `metrics=(\S+)`) + "/metrics")
	p.Must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	p.Must(err)
	return string(text)
}

const ours = "credbroker.io/credential"

func TestKubernetes(t *testing.T) {
	p := newPlatform(t)
	p.serveAsPod()
	token := podToken(p.Cluster, "controller", "chosen", false)
	for _, part := range []func(*platform, string){
		secretsFromTheAPI, podBoundIdentity, customResources, oneTemplateForAFleet, manyCredentials, apiServerAway,
	} {
		part(p, token)
	}
	if strings.Contains(p.broker.out.String()+p.auditLog()+p.Kubectl("", "-n", "credbroker", "get", "credbroker", "-o", "yaml"), "root/marker") {
		t.Error("a root has leaked")
	}
	secretsMigrate(p)
	exposure(p)
}

func secretsFromTheAPI(p *platform, token string) {
	p.secret("acme", ours, Root("acme"))
	p.resource(p.credential("acme"))
	p.gets(token, "acme", fault.SourceUnavailable, "add a RoleBinding")
	p.condition("acme", "Verified", "False SOURCE_UNAVAILABLE")
	p.Kubectl("", "-n", "cluster-acme", "create", "rolebinding", "credbroker", "--clusterrole", "credbroker-tenant", "--serviceaccount", "credbroker:credbroker")
	p.gets(token, "acme", "", `"pod":"controller"`, `"node":"chosen"`)
	p.condition("acme", "Verified", "True Minted")
	Contains(p.t, p.fails("kubectl", "--kubeconfig", p.account, "-n", "cluster-acme", "delete", "secret", "acme"), "Forbidden")

	ctx, cancel := context.WithTimeout(p.t.Context(), 20*time.Second) // A stream would find it by itself after 30.
	defer cancel()
	stream, err := p.rpc.Watch(ctx, &pb.WatchRequest{Ref: Ref("acme"), Endpoint: Endpoint}, grpc.PerRPCCredentials(Header("Bearer "+token)))
	p.Must(err)
	next := func(want fault.Reason) {
		start := time.Now()
		if _, err := stream.Recv(); Reason(err) != want {
			p.t.Fatalf("got %v, want %q", err, want)
		}
		p.t.Logf("the stream got %q after %v", want, time.Since(start).Round(time.Millisecond))
	}
	next("")
	rotated := time.Now()
	p.secret("acme", ours, Root("rotated"))
	next("")
	if calls := p.STS.Calls(); calls[len(calls)-1].KeyID != Root("rotated").ID {
		p.t.Error("the old root was used")
	}
	age := regexp.MustCompile(`oldest_root_age_seconds\{provider="aws"\} (\S+)`).FindStringSubmatch(p.metrics())
	if seconds, err := strconv.ParseFloat(age[1], 64); err != nil || seconds <= 0 || seconds > time.Since(rotated).Seconds()+1 {
		p.t.Errorf("a root that was rotated %v ago has the age %s", time.Since(rotated), age[1])
	}
	p.Kubectl("", "-n", "cluster-acme", "delete", "secret", "acme")
	next(fault.SourceUnavailable)
	p.secret("acme", ours, Root("acme"))

	p.secret("opaque", "Opaque", Root("acme"))
	p.resource(p.credential("opaque") + p.credential("named", "name: named}}", "name: opaque, type: Opaque}}"))
	p.gets(token, "opaque", fault.SourceUnavailable, "has the wrong type")
	p.gets(token, "named", "")
	Contains(p.t, p.metrics(), "credbroker_secrets_of_wrong_type 1")

	strict := *p
	p.serveAsPod("--secret-types=warn")
	p.gets(token, "opaque", "")
	Contains(p.t, p.metrics()+p.broker.out.String(), "credbroker_secrets_of_wrong_type 1", "a Secret of the wrong type is served")
	_ = p.broker.stop(os.Kill)
	*p = strict
}

func podBoundIdentity(p *platform, token string) {
	p.resource(p.credential("strict", "name: strict}}", "name: acme}}", `controller"}`, `controller", noHostNetwork: true, nodeLabel: `+poolLabel+`=controllers}`) +
		p.credential("bound", "name: bound}}", "name: acme}}", `controller"}`, `controller", podBound: true}`))
	p.gets(token, "strict", "")
	p.gets(podToken(p.Cluster, "on-host", "chosen", true), "strict", fault.NotAllowed, "uses hostNetwork")
	p.gets(podToken(p.Cluster, "elsewhere", "other", false), "strict", fault.NotAllowed, "does not have the label")
	unbound := accountToken(p.Cluster, "--audience", "credbroker")
	p.gets(unbound, "acme", "")
	p.gets(unbound, "bound", fault.NotAllowed, "not bound to a pod")
	p.gets(accountToken(p.Cluster), "acme", fault.Unauthenticated, "invalid audience")

	p.resource(p.credential("labeled", "name: labeled}}", "name: acme}}", `controller"}`, `controller", podLabels: {app: ccm}}`))
	labeled := podToken(p.Cluster, "labeled", "other", false)
	p.Kubectl("", "-n", "cluster-acme", "label", "pod", "labeled", "app=ccm")
	p.gets(labeled, "labeled", "", `"pod":"labeled"`)
	p.gets(token, "labeled", fault.NotAllowed, "the pod does not have the label app=ccm")
	p.gets(unbound, "labeled", fault.NotAllowed, "not bound to a pod")
	p.Kubectl("", "-n", "cluster-acme", "label", "pod", "labeled", "app-")

	doomed := podToken(p.Cluster, "doomed", "chosen", false)
	p.gets(doomed, "bound", "")
	p.Kubectl("", "-n", "cluster-acme", "delete", "pod", "doomed", "--force", "--grace-period=0")

	second := kubetest.Start(p.t)
	second.Apply(tenantAccount)
	foreign := podToken(second, "controller", "chosen", false)
	p.gets(foreign, "acme", fault.Unauthenticated)
	// Even with an Issuer of its own, it is another caller.
	p.Write("second/issuer.yaml", "{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: second}, spec: {kubernetes: {kubeconfig: "+second.Admin+"}}}")
	first := *p
	p.serveAsPod("--config", "second")
	p.gets(foreign, "acme", fault.NotAllowed, `"issuer":"second"`)
	p.gets(token, "acme", "")
	_ = p.broker.stop(os.Kill)
	*p = first

	// The same cluster as a tenant's. It has the platform's iss, and the same audience.
	p.resource(fmt.Sprintf("{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: own}, spec: {tenant: acme, "+
		"jwt: {issuer: https://kubernetes.default.svc, audience: credbroker, jwks: %q}}}\n",
		second.Kubectl("", "get", "--raw", "/openid/v1/jwks")) +
		p.credential("volumes", "name: volumes}}", "name: acme}}", "issuer: platform", "issuer: own, profile: csi"))
	p.gets(foreign, "volumes", fault.RelayOnly, `"issuer":"own"`)
	p.gets(foreign, "acme", fault.NotAllowed)
	p.gets(token, "volumes", fault.NotAllowed, `"issuer":"platform"`)
	second.Stop()

	p.gets(labeled, "labeled", fault.NotAllowed, "the pod does not have the label app=ccm")
	p.gets(doomed, "bound", fault.Unauthenticated, "TokenReview refuses")
}

func customResources(p *platform, token string) {
	Contains(p.t, p.Kubectl("", "explain", "credentials.spec.aws.roleARN"), "The ARN of the role that sessions are for.")
	for want, manifest := range map[string]string{
		"cannot name a file":     "{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: x}, spec: {x509: {caFile: /etc/passwd}}}",
		"needs exactly one of":   p.credential("x", "from: {", "from: {ambient: {}, "),
		"spec.callers: Required": "{apiVersion: credbroker.io/v1, kind: Operator, metadata: {name: x}, spec: {verbs: [read]}}",
	} {
		out, _ := p.Try(manifest, "apply", "-n", "credbroker", "-f", "-")
		Contains(p.t, out, want)
	}
	p.Kubectl(p.credential("outside", "name: outside}}", "name: acme}}"), "apply", "-n", "cluster-acme", "-f", "-")

	p.resource(p.credential("bound", "name: bound}}", "name: acme}}", Endpoint, "http://plain.example"))
	p.gets(token, "bound", fault.NotAllowed)
	p.condition("bound", "Accepted", `False Invalid spec.endpoints\[0\]: uses plain http`)
	p.gets(token, "acme", "")
	p.gets(token, "outside", fault.NotAllowed)
	Contains(p.t, p.metrics(), "credbroker_invalid_resources 1")

	p.resource("{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: copy}, spec: {kubernetes: {audience: credbroker}}}")
	p.Kubectl("", "-n", "credbroker", "wait", "--for=condition=Accepted=false", "issuers/copy")
	p.gets(token, "acme", "")

	// A cloud that hangs holds up nobody's conditions.
	hanging, err := net.Listen("tcp", "127.0.0.1:0")
	p.Must(err)
	defer hanging.Close()
	var manifests string
	for i := range 12 {
		name := fmt.Sprint("hanging-", i)
		manifests += p.credential(name, "name: "+name+"}}", "name: acme}}", p.sts, "http://"+hanging.Addr().String())
	}
	p.resource(manifests)
	p.Kubectl("", "-n", "credbroker", "wait", "--for=condition=Accepted", "--timeout=18s", "credentials/hanging-0", "credentials/hanging-11")
	p.Kubectl(manifests, "-n", "credbroker", "delete", "--wait=false", "-f", "-")

	p.resource(p.credential("refused", "name: refused}}", "name: acme}}", Role("acme"), Role("absent")))
	p.condition("refused", "Verified", "False UPSTREAM_REFUSED .*AccessDenied")
	Contains(p.t, p.Kubectl("", "-n", "credbroker", "get", "credentials"), "ACCEPTED", "VERIFIED", "UPSTREAM_REFUSED")
}

func manyCredentials(p *platform, token string) {
	admin, err := kube.Connect(p.Admin)
	p.Must(err)
	api := admin.Resource(schema.GroupVersionResource{Group: "credbroker.io", Version: "v1", Resource: "credentials"}).Namespace("credbroker")
	create := func(name, secret string) error {
		var o kube.Object
		if err := yaml.Unmarshal([]byte(p.credential(name, "name: "+name+"}}", "name: "+secret+"}}", "passRoles: []", "passRoles: ["+Role("nodes")+"]")), &o.Object); err != nil {
			return err
		}
		_, err := api.Create(p.t.Context(), &o, metav1.CreateOptions{})
		return err
	}
	var group errgroup.Group
	group.SetLimit(8)
	for i := range 2000 {
		group.Go(func() error { return create(fmt.Sprint("many-", i), fmt.Sprint("secret-", i)) })
	}
	p.Must(group.Wait())
	p.secret("newest", ours, Root("acme"))
	p.Must(create("newest", "newest"))
	p.gets(token, "newest", "")
	p.condition("newest", "Verified", "True")
}

func apiServerAway(p *platform, token string) {
	p.Write("files/c.yaml", "{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: files}, spec: {jwt: "+
		"{issuer: https://platform.test, audience: credbroker, jwksFile: ../config/jwks.json}}}\n")
	p.resource(p.credential("by-jwt", "name: by-jwt}}", "name: acme}}", "issuer: platform", "issuer: files", "machine-controller", "*"))
	_ = p.broker.stop(os.Kill)
	p.serveAsPod("--config", "files")
	p.gets(token, "acme", "")

	cluster := p.Cluster
	cluster.Stop()
	p.gets(token, "acme", fault.IssuerUnavailable)
	p.gets(p.Issuer.Token("system:serviceaccount:cluster-acme:new", time.Hour), "by-jwt", "", `"cache":"miss"`)
	p.eventually("the metric of failing watches", func() bool { return !strings.Contains(p.metrics(), "credbroker_failing_kubernetes_watches 0") })
	cluster.Restart()
	p.gets(token, "acme", "")
	p.Kubectl("", "-n", "credbroker", "delete", "credentials", "acme")
	p.gets(token, "acme", fault.NotAllowed)
	_ = p.broker.stop(os.Kill)
}
