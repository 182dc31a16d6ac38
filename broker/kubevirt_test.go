package broker_test

import (
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// kubeServer has a path, as the server of a cluster behind a gateway has.
const kubeServer = API

func withKubeVirt(t *testing.T, spec string, test func(*testing.T, *relayRig)) {
	t.Helper()
	withRelay(t, func(t *testing.T, a *relayRig) {
		a.Setenv("MACHINE_ACME_API_KUBECONFIG", base64.StdEncoding.EncodeToString([]byte(
			`{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], `+
				`clusters: [{name: a, cluster: {server: "`+kubeServer+`"}}], users: [{name: a, user: {token: "`+APIToken("acme")+`"}}]}`)))
		test(t, a)
	}, "http: {auth: bearer, env: API_TOKEN}", "kubevirt: "+spec,
		"[GET, HEAD, POST]", "[GET, POST, PUT, PATCH, DELETE]", "[/v1/servers, /v1/servers/*]", "[/**]")
}

func TestKubeVirtRules(t *testing.T) {
	const spec = "{namespaces: [acme], readSecrets: [headers], resources: [secrets, pods, serviceaccounts, namespaces, " +
		"virtualmachines.kubevirt.io, storageclasses.storage.k8s.io, virtualmachines.subresources.kubevirt.io/start]}"
	const core, vms, actions = "/api/v1/namespaces/acme", "/apis/kubevirt.io/v1", "/apis/subresources.kubevirt.io/v1/namespaces/acme"
	withKubeVirt(t, spec, func(t *testing.T, a *relayRig) {
		allowed := []string{
			"GET /api", "GET /apis/kubevirt.io/v1", "GET /version", "GET " + core, "POST " + core + "/secrets",
			"GET " + vms + "/namespaces/acme/virtualmachines", "DELETE " + vms + "/namespaces/acme/virtualmachines/token",
			"GET " + vms + "/watch/namespaces/acme/virtualmachines", "GET /apis/storage.k8s.io/v1/storageclasses/a",
			"PUT " + actions + "/virtualmachines/a/start",
		}
		for _, call := range allowed {
			method, path, _ := strings.Cut(call, " ")
			a.ok(method, kubeServer+path, nil)
		}
		for why, calls := range map[string][]string{
			"names no resource": {"GET /", "GET /logs/a", "GET /metrics", "POST /apis", "GET /API/v1/secrets"},
			"a credential or a connection": {
				"POST " + core + "/serviceaccounts/a/token", "GET " + core + "/pods/a/exec", "POST " + core + "/pods/a/attach",
				"GET " + core + "/pods/a/portforward", "GET " + core + "/pods/a/%70roxy/b", "GET /api/v1/proxy/namespaces/acme/pods/a",
				"POST /apis/certificates.k8s.io/v1/certificatesigningrequests", "GET " + actions + "/virtualmachineinstances/a/vnc",
				"PUT " + actions + "/virtualmachines/a/start/more",
			},
			"spec.kubevirt.resources": {
				"GET " + core + "/configmaps", "GET " + core + "/pods/a/log", "GET " + core + "/Secrets/a", "PUT " + core + "/finalize",
				"GET /apis/other.io/v1/namespaces/acme/virtualmachines", "GET " + core + "/virtualmachines.kubevirt.io",
			},
			"spec.kubevirt.namespaces": {
				"GET " + vms + "/virtualmachines", "GET " + vms + "/namespaces/globex/virtualmachines", "GET /api/v1/namespaces",
				"GET " + vms + "/watch/virtualmachines", "GET /api/v1/namespaces/globex/secrets/headers", "GET /api/v1/secrets/headers",
			},
			"can only be read": {"DELETE /apis/storage.k8s.io/v1/storageclasses/a", "POST /api/v1/namespaces"},
			"spec.kubevirt.readSecrets": {
				"GET " + core + "/secrets", "GET " + core + "/secrets/other", "GET /api/v1/watch/namespaces/acme/secrets/headers",
				"GET " + core + "/secrets?fieldSelector=metadata.name=headers", "PATCH " + core + "/secrets/headers",
				"DELETE " + core + "/secrets/headers",
			},
		} {
			for _, call := range calls {
				method, path, _ := strings.Cut(call, " ")
				Contains(t, a.fails(fault.RequestNotAllowed, method, kubeServer+path, nil), why)
			}
		}
		for _, header := range []string{"Impersonate-User", "impersonate-extra-a", "X-Remote-User", "Upgrade"} {
			a.fails(fault.RequestNotAllowed, "GET", kubeServer+"/api", nil, header, "a")
		}
		seen := a.seen()
		if len(seen) != len(allowed) || seen[0].Header.Get("Authorization") != "Bearer "+APIToken("acme") {
			t.Errorf("%d calls reached the API server, the first with %v", len(seen), seen[0].Header)
		}
	})
}

func TestKubeVirtKeepsTokensFromItsCaller(t *testing.T) {
	const secrets, vms = "/api/v1/namespaces/acme/secrets", "/apis/kubevirt.io/v1/namespaces/acme/virtualmachines"
	const json, protobuf, token = "application/json", "application/vnd.kubernetes.protobuf", "kubernetes.io/service-account-token"
	field := func(tag, value string) string { return tag + string(rune(len(value))) + value } //nolint:gosec // It is short.
	inProtobuf := func(secret string) string { return "k8s\x00" + field("\x12", secret) }
	const claims = "/api/v1/namespaces/acme/persistentvolumeclaims"
	const volumes = "/apis/cdi.kubevirt.io/v1beta1/namespaces/acme/datavolumes"
	const spec = "{namespaces: [acme], readSecrets: [headers], resources: [secrets, virtualmachines.kubevirt.io, " +
		"persistentvolumeclaims, datavolumes.cdi.kubevirt.io]}"
	withKubeVirt(t, spec, func(t *testing.T, a *relayRig) {
		for _, test := range []struct {
			want                  fault.Reason
			path, mediaType, body string
		}{
			{"", secrets, json, `{"data": {"userdata": "YQ=="}}`},
			{"", secrets, protobuf, inProtobuf(field("\x1a", "Opaque"))},
			{"", vms, json, `{"metadata": {"labels": {"secret": "secret"}}, "spec": {"userDataSecretRef": {"name": "a"}}}`},
			{fault.RequestNotAllowed, secrets, json, `{"\u0074ype": "` + token + `"}`},
			{fault.RequestNotAllowed, secrets, json, `{"type": "` + token + `", "Type": "Opaque"}`},
			{fault.RequestNotAllowed, secrets, protobuf, inProtobuf(field("\x1a", "Opaque") + field("\x1a", token))},
			{fault.RequestNotAllowed, vms, json, `{"volumes": [{"serviceAccount": {"serviceAccountName": "a"}}], "volumes": []}`},
			{fault.RequestNotAllowed, vms, json, `{"volumes": [{"secret": {"secretName": "a"}}]}`},
			{"", vms, json, `{"source": {"http": {"secretRef": "headers"}}, "cloudInit": {"secretRef": {"name": "a"}}}`},
			{fault.RequestNotAllowed, vms, json, `{"source": {"http": {"secretRef": "another"}}}`},
			{fault.RequestNotAllowed, vms, json, `{"annotations": {"cdi.kubevirt.io/storage.import.secretName": "a"}}`},
			{fault.RequestNotAllowed, vms, json, `{"annotations": {"cdi.kubevirt.io/storage.import.secretExtraHeaders": "a"}}`},
			{fault.RequestNotAllowed, vms, json, `{"annotations": {"cdi.kubevirt.io/storage.pod.serviceAccountName": "a"}}`},
			{fault.RequestNotAllowed, vms, json, `{"annotations": {"cdi.kubevirt.io/storage.pod.vddk.initimageurl": "a"}}`},
			{fault.RequestNotAllowed, vms, json, `{"dataVolumeTemplates": [{"spec": {"serviceAccountName": "a"}}]}`},
			{fault.RequestNotAllowed, vms, json, `{"source": {"vddk": {"initImageURL": "a"}}}`},
			{"", vms, json, `{"annotations": {"cdi.kubevirt.io/storage.bind.immediate.requested": "true"}, "serviceAccountName": ""}`},
			{"", vms, json, `{"source": {"pvc": {"namespace": "images", "name": "a"}}}`},
			{"", volumes, json, `{"metadata": {"namespace": "acme"}, "spec": {"source": {"pvc": {"namespace": "acme"}}}}`},
			{fault.RequestNotAllowed, volumes, json, `{"spec": {"source": {"pvc": {"namespace": "globex"}}}}`},
			{fault.RequestNotAllowed, volumes, json, `{"spec": {"sourceRef": {"namespace": "globex"}}}`},
			{"", claims, json, `{"metadata": {"namespace": "acme"}}`},
			{fault.RequestNotAllowed, claims, json, `{"annotations": {"cdi.kubevirt.io/storage.import.secretName": "a"}}`},
			{fault.RequestNotAllowed, claims, json, `{"spec": {"dataSourceRef": {"namespace": "globex"}}}`},
			// A value is no key, and a label can have any name.
			{"", claims, json, `{"metadata": {"labels": {"scope": "namespace", "team": "x"}}}`},
			{"", volumes, json, `{"metadata": {"labels": {"namespace": "kube-system"}, "annotations": {"secretRef": "a"}}}`},
			{"", claims, json, `{"spec": {"selector": {"matchLabels": {"a": null, "namespace": "kube-system"}}}}`},
			{"", vms, json, `{"name": "serviceAccountName", "nodeSelector": {"serviceAccountName": "a"}}`},
			{"", vms, json, `{"args": ["serviceAccountName", "a", "secret", {}]}`},
			{fault.RequestNotAllowed, volumes, json, `{"labels": {}, "namespace"` + " \t\r\n" + `: "globex"}`},
			{fault.RequestNotAllowed, volumes, json, `{"labels": {"pvc": {"namespace": "globex"}}}`},
			{fault.RequestNotAllowed, volumes, json, `{"list": ["labels", {"namespace": "globex"}]}`},
			{fault.RequestNotAllowed, volumes, json, `{"labels": null, "namespace": "globex", "namespace": "acme"}`},
			{fault.RequestNotAllowed, volumes, json, `{"namespace": "acme", "n\u0061mespace": "globex"}`},
			{fault.InvalidRequest, claims, protobuf, inProtobuf("")},
			{fault.InvalidRequest, secrets, json, `{"type": "` + token + `", "type": "Opaque"}`},
			{fault.InvalidRequest, secrets, "application/yaml", "type: " + token},
			// The API server would cut this field's number down to that of the type.
			{fault.InvalidRequest, secrets, protobuf, inProtobuf(field("\x9a\x80\x80\x80\x80\x01", token))},
			{fault.InvalidRequest, vms, "application/json-patch+json", `[{"op": "add", "path": "/a/secret", "value": {}}]`},
			{fault.InvalidRequest, vms, json, "{}" + strings.Repeat(" ", 64<<10)},
		} {
			if test.want == "" {
				a.ok("POST", kubeServer+test.path, strings.NewReader(test.body), "Content-Type", test.mediaType)
			} else {
				a.fails(test.want, "POST", kubeServer+test.path, strings.NewReader(test.body), "Content-Type", test.mediaType)
			}
		}
		a.answers(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, `{"type": "`+r.URL.Query().Get("type")+`"}`)
		})
		Contains(t, a.ok("GET", kubeServer+secrets+"/headers?type=Opaque", nil), "Opaque")
		Contains(t, a.fails(fault.RelayFailed, "GET", kubeServer+secrets+"/headers?type="+token, nil), "not passed on")
	})
}

func TestKubeVirtWatchEndsBeforeTheRelaysLimit(t *testing.T) {
	const watch = kubeServer + "/apis/kubevirt.io/v1/namespaces/acme/virtualmachines?watch=true"
	withKubeVirt(t, "{}", func(t *testing.T, a *relayRig) {
		a.answers(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "for "+r.URL.Query().Get("timeoutSeconds")+" s in "+r.Header.Get("Accept"))
		})
		for query, want := range map[string]string{"": "100", "&timeoutSeconds=500": "100", "&timeoutSeconds=7": "7"} {
			got := a.ok("GET", watch+query, nil, "Accept", "application/vnd.kubernetes.protobuf, */*")
			Contains(t, got, "for "+want+" s in application/json")
		}
	})
}
