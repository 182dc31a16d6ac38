package broker_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeazure"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	googleZone = compute + "/compute/v1/projects/acme/zones/z"
	launchNova = knownHost + "/compute/v2.1"
	launchS3   = "http://127.0.0.1:2"
)

// A launchCloud says how a client launches a machine named w, whose id will be 7, and how it deletes that.
type launchCloud struct {
	spec, call string
	// body has the user data as $TEXT, or in base64 as $BASE64 or $FORM.
	body, reply, deletion string
}

var launchClouds = map[string]launchCloud{
	"aws": {
		fmt.Sprintf("endpoints: [%s, %q], aws: {roleARN: %q, stsEndpoint: %q, passRoles: []}", Endpoint, launchS3, Role("acme"), STSURL),
		"POST " + Endpoint + "/", "Action=RunInstances&Version=2016-11-15&MaxCount=1&ClientToken=t&UserData=$FORM",
		"<instanceId>7</instanceId>", "POST " + Endpoint + "/ Action=TerminateInstances&Version=2016-11-15&InstanceId.1=7",
	},
	"openstack": {
		fmt.Sprintf("endpoints: [%s, %s], openstack: {authURL: %[1]s}", authURL, launchNova),
		"POST " + launchNova + "/servers", `{"server": {"name": "w", "user_data": $BASE64}}`,
		`{"server": {"id": "7"}}`, "DELETE " + launchNova + "/servers/7",
	},
	"hetzner": {
		"endpoints: [" + knownHost + "/v1], http: {api: hetzner}",
		"POST " + knownHost + "/v1/servers", `{"name": "w", "user_data": $TEXT}`,
		`{"server": {"id": 7}}`, "DELETE " + knownHost + "/v1/servers/7",
	},
	"digitalocean": {
		"endpoints: [" + knownHost + "/v2], http: {api: digitalocean}",
		"POST " + knownHost + "/v2/droplets", `{"name": "w", "user_data": $TEXT}`,
		`{"droplet": {"id": 7}}`, "DELETE " + knownHost + "/v2/droplets/7",
	},
	"azure": {
		onAzure + "}", "PUT " + armURL("Compute/virtualMachines/w"), `{"properties": {"osProfile": {"customData": $BASE64}}}`,
		`{"id": "7"}`, "DELETE " + armURL("Compute/virtualMachines/W"),
	},
	"gcp": {
		onGoogle + "}", "POST " + googleZone + "/instances?alt=json",
		`{"name": "w", "metadata": {"items": [{"key": "user-data", "value": $TEXT}]}}`,
		`{"targetId": "7"}`, "DELETE " + googleZone + "/instances/w",
	},
}

func (c launchCloud) with(data string) string {
	text, _ := json.Marshal(data)
	encoded := base64.StdEncoding.EncodeToString([]byte(data))
	return strings.NewReplacer("$TEXT", string(text), "$BASE64", `"`+encoded+`"`, "$FORM", url.QueryEscape(encoded)).Replace(c.body)
}

// A launchRig has a Credential TENANT-CLOUD for acme and globex on each cloud. All name the Bootstrap "fleet".
// One handler stands for all the clouds, and answers as the test says.
type launchRig struct {
	bootRig
	tenant string
	// at is the replica to call.
	at string

	mu     sync.Mutex
	answer http.HandlerFunc
	got    []*http.Request
	bodies []string
}

func withLaunches(t *testing.T, bootstrapSpec string, test func(*testing.T, *launchRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newLaunchRig(t, bootstrapSpec)
		r.Start()
		test(t, r)
	})
}

func newLaunchRig(t *testing.T, bootstrapSpec string) *launchRig {
	r := &launchRig{bootRig: bootRig{Rig: New(t, "acme"), t: t}, tenant: "acme", at: Target}
	r.ServerOptions.Boot.URL = "https://boot.broker.test"
	for _, origin := range []string{Endpoint, knownHost, manager, compute} {
		r.Serve(strings.TrimPrefix(origin, "https://")+":443", r)
	}
	r.Serve("login.microsoftonline.com:443", &fakeoauth.Clouds{})
	r.Serve("oauth2.googleapis.com:443", &fakeoauth.Clouds{})
	r.Serve("cloud.test:443", &fakekeystone.Keystone{Catalog: map[string][]string{"identity": {authURL}, "compute": {launchNova}}})
	for cloud, root := range map[string]map[string]string{
		"aws":          {"accessKeyId": Root("acme").ID, "secretAccessKey": Root("acme").Secret},
		"openstack":    {"username": fakekeystone.Username, "password": fakekeystone.Password, "project": fakekeystone.Project},
		"hetzner":      {"token": APIToken("acme")},
		"digitalocean": {"token": APIToken("acme")},
		"gcp":          {"serviceAccount": fakeoauth.ServiceAccount(googleTokenURL)},
		"azure": {
			"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "clientSecret": fakeoauth.ClientSecret,
			"subscriptionID": fakeazure.Subscription,
		},
	} {
		r.Mount("secrets/acme/"+cloud, root)
		r.Mount("secrets/globex/"+cloud, root)
	}
	r.configure(resourceText("Bootstrap", "fleet", "{"+bootstrapSpec+"}"))
	t.Cleanup(r.checkNothingIsKept)
	return r
}

func (r *launchRig) configure(documents string) {
	for _, tenant := range []string{"acme", "globex"} {
		for name, cloud := range launchClouds {
			documents += resourceText("Credential", tenant+"-"+name, fmt.Sprintf(
				"{tenant: %s, from: {secretRef: {namespace: %[1]s, name: %s}}, callers: [{issuer: platform, subject: %q}], "+
					"caBundle: %q, bootstrap: fleet, %s}", tenant, name, Subject(tenant), r.CA.PEM, cloud.spec))
		}
	}
	r.Configure(documents)
}

// checkNothingIsKept looks for the user data, and for each ticket that a cloud has seen.
func (r *launchRig) checkNothingIsKept() {
	kept := r.Audit.String() + r.Log.String()
	files, err := filepath.Glob(r.Path("data/*"))
	r.Must(err)
	for _, file := range files {
		content, err := os.ReadFile(file)
		r.Must(err)
		kept += string(content)
	}
	hidden := []string{"data-marker", "#include-once"}
	for _, text := range []string{bootData, "#include-once\nhttps://boot.bro"} {
		hidden = append(hidden, base64.RawStdEncoding.EncodeToString([]byte(text[:30])))
	}
	for _, body := range r.bodies {
		if ticket := ticketIn(body); ticket != "" {
			hidden = append(hidden, ticket)
		}
	}
	for _, text := range hidden {
		if strings.Contains(kept, text) {
			r.t.Errorf("%s is in a log or in the database", text)
		}
	}
}

func (r *launchRig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body := bytes.NewBuffer(make([]byte, 0, req.ContentLength+bytes.MinRead))
	_, _ = body.ReadFrom(req.Body)
	r.mu.Lock()
	r.got, r.bodies = append(r.got, req), append(r.bodies, body.String())
	answer := r.answer
	r.mu.Unlock()
	answer(w, req)
}

func (r *launchRig) answerWith(answer http.HandlerFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = answer
}

// replyWith has the cloud hang up if the status is zero.
func (r *launchRig) replyWith(status int, body string) {
	r.answerWith(func(w http.ResponseWriter, _ *http.Request) {
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

// received returns the bodies that the clouds have got.
func (r *launchRig) received() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.bodies)
}

func (r *launchRig) relayTo(cloud string) http.RoundTripper {
	return r.Client(r.at, Subject(r.tenant)).Relay(r.tenant + "-" + cloud)
}

// send takes a method, a URL and perhaps a body, with spaces between. The header is names and values in turn.
func (r *launchRig) send(relay http.RoundTripper, request string, header ...string) error {
	words := append(strings.SplitN(request, " ", 3), "")
	req, err := http.NewRequestWithContext(r.t.Context(), words[0], words[1], strings.NewReader(words[2]))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if strings.HasPrefix(words[1], Endpoint) {
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	reply, err := relay.RoundTrip(req)
	if err != nil {
		if strings.Contains(err.Error(), "data-marker") {
			r.t.Errorf("the user data is in %v", err)
		}
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

// try launches a machine with some user data, and has the cloud answer with a status.
func (r *launchRig) try(cloud, data string, status int) error {
	c := launchClouds[cloud]
	r.replyWith(status, c.reply)
	return r.send(r.relayTo(cloud), c.call+" "+c.with(data))
}

// launch returns the ticket that the cloud has got in place of bootData.
func (r *launchRig) launch(cloud string, status int) string {
	r.t.Helper()
	before := len(r.received())
	err := r.try(cloud, bootData, status)
	got := r.received()[before:]
	if (err == nil) != (status != 0) || len(got) != 1 || ticketIn(got[0]) == "" {
		r.t.Fatalf("%s got %q: %v", cloud, got, err)
	}
	return ticketIn(got[0])
}

// call makes another call, which the cloud answers as it is told.
func (r *launchRig) call(cloud, request string, status int, reply string) {
	r.t.Helper()
	r.replyWith(status, reply)
	r.Must(r.send(r.relayTo(cloud), request))
}

var (
	stubsTicket = regexp.MustCompile(`^#include-once(?:\n|\\n)https://boot.broker.test/boot/(\w+)`)
	stubsPlace  = regexp.MustCompile(`(#include-once|I2luY2x1ZGUtb25jZQ)[^"&]*`)
)

// ticketIn returns "" for a body with no stub.
func ticketIn(body string) string {
	stub, _ := url.PathUnescape(stubsPlace.FindString(body))
	if decoded, err := base64.StdEncoding.DecodeString(stub); err == nil {
		stub = string(decoded)
	}
	if found := stubsTicket.FindStringSubmatch(stub); found != nil {
		return found[1]
	}
	return ""
}

func (r *launchRig) wantStaged(want int) {
	r.t.Helper()
	if got := countRows(r.Rig, "boot_data WHERE removed_at = 0 OR sealed IS NOT NULL"); got != want {
		r.t.Errorf("%d pieces of data are staged, want %d", got, want)
	}
}

func (r *launchRig) wantLaunches(result string, want int) {
	r.t.Helper()
	if line := fmt.Sprintf("credbroker_launches_total{result=%q} %d\n", result, want); !strings.Contains(r.Metrics(), line) {
		r.t.Errorf("the metrics lack %s", line)
	}
}

// lastLine returns the zero line if there is none with the action.
func (r *launchRig) lastLine(action string) (last audit.Entry) {
	synctest.Wait()
	for _, line := range r.AuditLines() {
		if line.Action == action {
			last = line
		}
	}
	return last
}
