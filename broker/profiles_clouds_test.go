package broker_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
)

// A cloudCall is a request as a real client makes it: a method, a URL and perhaps a body, with spaces between.
type cloudCall struct {
	request string
	// operation is what the audit line must say, and allowed lists the profiles that may make the call.
	operation, allowed string
}

const everyProfile = "machine-controller cloud-controller csi platform"

// callerForEachProfile returns entries of spec.callers, whose subjects are the profiles' names.
func callerForEachProfile() (entries string) {
	for _, name := range profiles.Names() {
		entries += fmt.Sprintf("{issuer: platform, subject: %s, profile: %[1]s}, ", name)
	}
	return entries
}

// relayAs sends a cloudCall's request. The header is given as names and values in turn.
func relayAs(r *Rig, subject, credential, request string, header ...string) error {
	r.TB.Helper()
	words := append(strings.SplitN(request, " ", 3), "")
	req, err := http.NewRequestWithContext(r.TB.Context(), words[0], words[1], strings.NewReader(words[2]))
	r.Must(err)
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := r.Client(Target, subject).Relay(credential).RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// reasonOf returns the reason of a client's error, or the text of another.
func reasonOf(err error) fault.Reason {
	if failure, ok := errors.AsType[*client.Error](err); ok {
		return fault.Reason(failure.Reason)
	}
	if err != nil {
		return fault.Reason(err.Error())
	}
	return ""
}

func checkCloudCalls(t *testing.T, r *Rig, credential string, calls []cloudCall) {
	t.Helper()
	for _, c := range calls {
		for _, profile := range profiles.Names() {
			want := fault.RequestNotAllowed
			if slices.Contains(strings.Fields(c.allowed), profile) {
				want = ""
			}
			err := relayAs(r, profile, credential, c.request)
			if reasonOf(err) != want {
				t.Errorf("%s as %s: got %v, want %q", c.request, profile, err, want)
			}
			if got := r.LastDecision().Operation; got != c.operation {
				t.Errorf("%s is %q, want %q", c.request, got, c.operation)
			}
		}
	}
}

func TestKnownAPIProfiles(t *testing.T) {
	const machines = "machine-controller platform"
	for api, calls := range map[string][][2]string{
		"hetzner": {
			{"GET /v1/actions?id=1&page=1&sort=status", everyProfile},
			{"GET /v1/servers/7", everyProfile},
			{"POST /v1/servers", machines},
			{"DELETE /v1/servers/7", machines},
			{"POST /v1/servers/7/actions/shutdown", machines},
			{"POST /v1/servers/7/actions/rebuild", ""},
			{"POST /v1/servers/7/actions/create_image", ""},
			{"POST /v1/load_balancers/7/actions/add_target", "cloud-controller platform"},
			{"POST /v1/networks/7/actions/add_route", "cloud-controller"},
			{"DELETE /v1/networks/7", "platform"},
			{"POST /v1/volumes/7/actions/attach", "csi"},
			{"DELETE /v1/volumes/7", "csi"},
		},
		"digitalocean": {
			{"GET /v2/droplets/7", everyProfile},
			{"POST /v2/tags/k8s:worker/resources", everyProfile},
			{"POST /v2/droplets", machines},
			{"DELETE /v2/droplets/7", machines},
			{"DELETE /v2/account/keys/3b:16:bf:e4:8b:00:8b:b8:59:8c:a9:d3:f0:19:45:fa", machines},
			{"DELETE /v2/droplets?tag_name=all", ""},
			{"POST /v2/droplets/7/actions", ""},
			{"PUT /v2/load_balancers/7", "cloud-controller"},
			{"POST /v2/volumes/7/actions", "csi"},
			{"PUT /v2/domains/example.com/records/7", "platform"},
		},
	} {
		var table []cloudCall
		for _, c := range calls {
			name, _, _ := strings.Cut(strings.ReplaceAll(c[0], ":", "%3A"), "?")
			table = append(table, cloudCall{strings.Replace(c[0], " ", " "+knownHost, 1), name, c[1]})
		}
		withRelay(t, func(t *testing.T, a *relayRig) { checkCloudCalls(t, a.Rig, "acme-api", table) },
			"auth: bearer, env: API_TOKEN", "api: "+api, "["+API+"]", "["+knownHost+"]",
			"[GET, HEAD, POST]", "[GET, POST, PUT, DELETE]", "[/v1/servers, /v1/servers/*]", "[/**]",
			"callers: [", "callers: ["+callerForEachProfile())
	}
}

func TestOperationsNameHasNoPlaceholder(t *testing.T) {
	token := placeholder.New(secret.New(PlaceholderKey), "acme", "acme-api", 1).Secret().Reveal()
	withKnownAPI(t, "hetzner", func(t *testing.T, a *relayRig) {
		a.ok("GET", knownHost+"/v1/servers/"+token, nil)
		if got := a.LastDecision().Operation; got != "GET /v1/servers/[placeholder]" {
			t.Errorf("the operation is %q", got)
		}
	})
}

const (
	cinderURL   = "https://cloud.test/volume/v3/" + fakekeystone.ProjectID
	barbicanURL = "https://cloud.test/key-manager/v1"
)

// withOpenStackProfiles has a catalog with each of the forms that clouds give their URLs.
func withOpenStackProfiles(t *testing.T, test func(*testing.T, *openstack)) {
	t.Helper()
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.keystone.Catalog = map[string][]string{
			"identity":      {"https://cloud.test/identity"},
			"compute":       {novaURL},
			"network":       {"https://cloud.test"},
			"volumev3":      {cinderURL},
			"block-storage": {cinderURL},
			"key-manager":   {"https://cloud.test/key-manager"},
			"load-balancer": {"https://cloud.test/octavia/v2.0"},
			"image":         {"https://cloud.test/shared"},
			"dns":           {"https://cloud.test/shared"},
		}
		document := strings.Replace(o.document(), "endpoints: [", "endpoints: [https://cloud.test, ", 1)
		o.Configure(strings.Replace(document, "callers: [", "callers: ["+callerForEachProfile(), 1))
		o.Start()
		test(t, o)
	})
}

func TestOpenStackProfiles(t *testing.T) {
	const (
		machines, volumes = "machine-controller platform", "machine-controller csi platform"
		neutron, octavia  = "https://cloud.test/v2.0", "https://cloud.test/octavia"
		inProject         = novaURL + "/" + fakekeystone.ProjectID
	)
	withOpenStackProfiles(t, func(t *testing.T, o *openstack) {
		checkCloudCalls(t, o.Rig, "acme", []cloudCall{
			{"GET https://cloud.test/identity/", "identity GET /", everyProfile},
			{"GET " + authURL + "/auth/catalog", "identity GET /auth/catalog", everyProfile},
			{"GET " + authURL + "/regions/one", "identity GET /regions/one", machines},
			{"GET " + novaURL + "/", "compute GET /", everyProfile},
			{"GET " + inProject + "/servers/detail?name=a", "compute GET /servers/detail", everyProfile},
			{"POST " + novaURL + `/servers {"server": {}}`, "compute POST /servers", machines},
			{"DELETE " + inProject + "/servers/7", "compute DELETE /servers/7", machines},
			{"DELETE " + novaURL + "/other/servers/7", "compute DELETE /other/servers/7", ""},
			{"POST " + novaURL + `/servers/7/action {"forceDelete": null}`, "compute POST /servers/7/action:forceDelete", ""},
			{"GET " + novaURL + "/servers/7/os-server-password", "compute GET /servers/7/os-server-password", ""},
			{"POST " + novaURL + "/servers/7/os-volume_attachments {}", "compute POST /servers/7/os-volume_attachments", "csi"},

			{"GET https://cloud.test/volume/v3/", "block-storage GET /", volumes},
			{"DELETE " + cinderURL + "/volumes/7", "block-storage DELETE /volumes/7", volumes},
			{
				"POST " + cinderURL + `/volumes/7/action {"os-extend": {"new_size": 2}}`,
				"block-storage POST /volumes/7/action:os-extend", "csi",
			},
			{
				"POST " + cinderURL + `/volumes/7/action {"os-initialize_connection": {"os-extend": 1}}`,
				"block-storage POST /volumes/7/action:os-initialize_connection", "",
			},
			{"POST " + cinderURL + "/volumes/7/action:os-extend {}", "block-storage POST /volumes/7/action%3Aos-extend", ""},
			{"DELETE https://cloud.test/volume/v3/other/volumes/7", "", ""},

			{"PUT " + neutron + "/ports/7 {}", "network PUT /ports/7", "machine-controller cloud-controller platform"},
			{"PUT " + neutron + "/routers/7/add_extraroutes {}", "network PUT /routers/7/add_extraroutes", "cloud-controller"},
			{"PUT " + neutron + "/routers/7/tags/cluster:a", "network PUT /routers/7/tags/cluster%3Aa", "platform"},
			{"GET " + octavia + "/", "load-balancer GET /", "cloud-controller platform"},
			{
				"DELETE " + octavia + "/v2.0/lbaas/loadbalancers/7?cascade=true",
				"load-balancer DELETE /lbaas/loadbalancers/7", "cloud-controller platform",
			},
			{"GET " + barbicanURL + "/secrets/7", "key-manager GET /secrets/7", "cloud-controller"},
			{"GET " + barbicanURL + "/secrets/7/payload", "key-manager GET /secrets/7/payload", ""},
			{"GET " + barbicanURL + "/secrets/7.txt", "key-manager GET /secrets/7.txt/payload", ""},

			// The first is two services', and the second is none's.
			{"GET https://cloud.test/shared/v2/images", "", ""},
			{"GET https://cloud.test/unlisted/v2/ports", "", ""},
		})
	})
}

func TestOpenStackProfilesJudgeHeadersAndBodies(t *testing.T) {
	const action, extend = "POST " + cinderURL + "/volumes/7/action ", `{"os-extend": {"new_size": 2}}`
	withOpenStackProfiles(t, func(t *testing.T, o *openstack) {
		o.Must(relayAs(o.Rig, "csi", "acme", action+extend))
		o.Must(relayAs(o.Rig, "other", "acme", action+"without a profile, any body"))
		o.Must(relayAs(o.Rig, "cloud-controller", "acme", "GET "+barbicanURL+"/secrets/7"))
		const newKey = "POST " + novaURL + "/os-keypairs "
		o.Must(relayAs(o.Rig, "platform", "acme", newKey+`{"keypair": {"name": "a", "public_key": "ssh-ed25519 AAAA"}}`))
		before := o.calls.String()
		for _, body := range []string{`{"keypair": {"name": "a"}}`, `{"keypair": {"public_key": "a"}, "keypair": {}}`, `{"keypair": {"PUBLIC_KEY": "a"}}`} {
			if err := relayAs(o.Rig, "platform", "acme", newKey+body); reasonOf(err) != fault.RequestNotAllowed {
				t.Errorf("%s: got %v", body, err)
			}
		}
		for _, c := range [][]string{
			{``},
			{`{}`},
			{`["os-extend"]`},
			{`{"os-extend": {}, "os-force_delete": {}}`},
			{`{"os-extend": {}, "os-extend": {}}`},
			{`{"os-extend/x": {}}`},
			{extend + `{"os-force_delete": {}}`},
			{extend, "Content-Type", "application/xml"},
			{extend, "Content-Encoding", "gzip"},
		} {
			if err := relayAs(o.Rig, "csi", "acme", action+c[0], c[1:]...); reasonOf(err) != fault.InvalidRequest {
				t.Errorf("%q: got %v", c, err)
			}
		}
		err := relayAs(o.Rig, "cloud-controller", "acme", "GET "+barbicanURL+"/secrets/7", "Accept", "text/plain")
		Contains(t, fmt.Sprint(err), "key-manager GET /secrets/7/payload is not in the profile cloud-controller")
		if after := o.calls.String(); after != before {
			t.Errorf("the cloud got %s", strings.TrimPrefix(after, before))
		}
	})
}
