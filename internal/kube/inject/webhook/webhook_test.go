package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/limit/budget"
)

func newHandler(t *testing.T) *handler {
	t.Helper()
	targets, err := inject.BuiltIn("kubermatic")
	if err != nil {
		t.Fatal(err)
	}
	injector := inject.Injector{Targets: targets, Image: "agent", Broker: "inside.svc:1", Audience: "credbroker"}
	admitter := NewAdmitter(injector, func() (string, error) { return "the CA", nil }, "outside:1")
	return New(admitter, budget.New(256<<20, "broker"), prometheus.NewRegistry()).(*handler)
}

func reviewOf(app, containers string) string {
	return fmt.Sprintf(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "7",
		"operation": "CREATE", "kind": {"kind": "Pod"},
		"object": {"metadata": {"labels": {"app": %q}}, "spec": {"containers": [%s]}}}}`, app, containers)
}

// post returns the status and the reply, with its patch decoded.
func post(h *handler, path, body string) string {
	reply := httptest.NewRecorder()
	h.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)))
	answered := review{Response: &response{}}
	_ = json.Unmarshal(reply.Body.Bytes(), &answered) // An error is plain text.
	return fmt.Sprintf("%d %s %s", reply.Code, reply.Body, answered.Response.Patch)
}

func TestAnswers(t *testing.T) {
	const allowedAsItIs, denied = `"response":{"uid":"7","allowed":true}}`, `"uid":"7","allowed":false`
	target := reviewOf("machine-controller", `{"name": "a"}`)
	for name, test := range map[string]struct {
		path, body string
		change     func(*handler)
		want       []string
	}{
		"a target":          {"/inject", target, nil, []string{`"allowed":true`, "--addr=inside.svc:1", `"audience":"credbroker"`, "the CA"}},
		"a tenant's":        {"/tenant/acme", target, nil, []string{"--addr=outside:1", `"audience":"acme"`}},
		"no audience":       {"/tenant/", target, nil, []string{denied, "audience"}},
		"no tenant address": {"/tenant/a", target, func(h *handler) { h.tenantBroker = "" }, []string{denied, "--webhook-tenant-broker"}},
		"no image":          {"/", target, func(h *handler) { h.injector.Image = "" }, []string{denied, "--webhook-image"}},
		"no CA":             {"/", target, breakCA, []string{denied, "cannot read its CA"}},
		"no target":         {"/", reviewOf("etcd", "7"), breakCA, []string{allowedAsItIs}},
		"an update":         {"/", strings.Replace(target, "CREATE", "UPDATE", 1), nil, []string{allowedAsItIs}},
		"a damaged target":  {"/", reviewOf("machine-controller", "7"), nil, []string{denied, "list of objects"}},
		"no review":         {"/", `{"apiVersion": "admission.k8s.io/v1"}`, nil, []string{"400 "}},
		"no JSON":           {"/", target[:50], nil, []string{"400 "}},
		"too long":          {"/", target + strings.Repeat(" ", maxBody), nil, []string{"413 ", "512 KiB"}},
		"too many values":   {"/", reviewOf("etcd", strings.Repeat("1,", maxValues)+"1"), nil, []string{"413 "}},
	} {
		h := newHandler(t)
		if test.change != nil {
			test.change(h)
		}
		got := post(h, test.path, test.body)
		for _, want := range test.want {
			if !strings.Contains(got, want) {
				t.Errorf("%s: want %s, got %s", name, want, got)
			}
		}
		if h.memory.Used() != 0 {
			t.Errorf("%s: %d bytes are still claimed", name, h.memory.Used())
		}
	}
}

func breakCA(h *handler) { h.ca = func() (string, error) { return "", errors.New("gone") } }

func TestBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandler(t)
		h.turn <- struct{}{}
		if got := post(h, "/", reviewOf("etcd", "")); !strings.HasPrefix(got, "503 the webhook has too many reviews") {
			t.Errorf("with another review under way, got %s", got)
		}
		<-h.turn
		h.memory.Claim().Add(256 << 20)
		if got := post(h, "/", reviewOf("etcd", "")); !strings.HasPrefix(got, "503 ") || !strings.Contains(got, "memory budget") {
			t.Errorf("with a full budget, got %s", got)
		}
	})
}

// All that a review allocates, garbage too, must fit in its claim.
func TestCostliestReviewsFitTheirClaim(t *testing.T) {
	list := func(item string, n int) string { return strings.Repeat(item+",", n-1) + item }
	long := strings.Repeat("<", maxBody-1000)
	var sources, references []string // All differ, and are as long as a name can be.
	for i := range 32 {
		sources = append(sources, fmt.Sprintf(`{"secretRef": {"name": "%0253d"}}`, i))
		references = append(references, fmt.Sprintf("$(%0253d)", i))
	}
	for name, containers := range map[string]string{
		"small objects":    `{"name": "a", "more": [` + list(`{"":0}`, maxValues/2-50) + `]}`,
		"proxy variables":  `{"name": "a", "env": [` + list(`{"name":"HTTP_PROXY"}`, maxValues/2-50) + `]}`,
		"a text to escape": `{"name": "a", "env": [{"name": "HTTP_PROXY", "value": "` + long + `"}]}`,
		"numbers":          `{"name": "a", "args": ["` + strings.Repeat("1 ", maxBody/2-1000) + `"]}`,
		"references":       `{"name": "a", "env": [{"name": "HTTP_PROXY", "value": "` + strings.Repeat("$(a)", maxBody/4-1000) + `"}]}`,
		"containers":       list(`{"name": "a"}`, 64),
		"many mounts": `{"name": "a", "env": [{"name": "SSL_CERT_DIR", "value": "/` + long[:maxBody/2] + `"}], "volumeMounts": [` +
			list(`{"mountPath": "/a/b"}`, maxValues/3) + `]}`,
		"many directories": `{"name": "a", "env": [{"name": "SSL_CERT_DIR", "value": "` + strings.Repeat("/a:", 1000) + `"}], "volumeMounts": [` +
			list(`{"mountPath": "/a/b"}`, maxValues/3) + `]}`,
		"many sources": list(`{"name": "a", "envFrom": [`+list(`{"secretRef": {"name": "a"}}`, 32)+`]}`, 64),
		"many references": `{"name": "a", "envFrom": [` + strings.Join(sources, ",") + `], "env": [` +
			`{"name": "HTTPS_PROXY", "value": "` + strings.Join(references[:16], "") + `"},` +
			`{"name": "https_proxy", "value": "` + strings.Join(references[16:], "") + `"}]}`,
		"a long source": `{"name": "a", "envFrom": [{"secretRef": {"name": "` + long + `"}}]}`,
	} {
		h, body := newHandler(t), []byte(reviewOf("machine-controller", containers))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, result, err := h.answer("/", body)
		runtime.ReadMemStats(&after)
		used, claimed := after.TotalAlloc-before.TotalAlloc, workMemory(len(body), countValues(body))
		if err != nil || float64(used) > float64(claimed) {
			t.Errorf("%s: %s, %v: it took %d KiB, and claimed %d", name, result, err, used>>10, claimed>>10)
		}
	}
}
