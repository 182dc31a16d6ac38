//go:build e2e

package e2e

import (
	"bytes"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	launchBootAddr = "127.0.0.1:18444"
	// joinMarker is in all user data that these tests send, and stands for a join token.
	joinMarker = "join-marker"
)

// cloudConfigOf has the characters that forms, JSON and base64 each escape in their own way.
func cloudConfigOf(machine string) string {
	return "#cloud-config\nruncmd: [" + joinMarker + "-" + machine + "]\n# + & = %41 <a> \"b\" \\n ??? é\n"
}

func ignitionConfigOf(machine string) string {
	return `{"ignition": {"version": "3.3.0"}, "passwd": {"users": [{"name": "` + joinMarker + "-" + machine + `"}]}}`
}

// A launchRig is an interceptRig whose broker has a boot endpoint.
type launchRig struct {
	*interceptRig
	// front is to stand before the cloud's API for machines.
	front *launchFront
}

func newLaunchRig(r *interceptRig) launchRig {
	r.env = append(r.env, "REQUESTS_CA_BUNDLE="+r.Path("ca.crt"), "AWS_CA_BUNDLE="+r.Path("ca.crt"))
	r.rootSecrets = append(r.rootSecrets, joinMarker) // No log may have that either.
	r.brokerFlags = []string{"--bootstrap-listen", launchBootAddr, "--bootstrap-url", "https://" + launchBootAddr}
	return launchRig{r, &launchFront{}}
}

// stagingTenant returns a Credential, and the Bootstrap that it names. The latter's spec is in flow style.
func (r launchRig) stagingTenant(tenant, credentialSpec, bootstrapSpec string) string {
	return r.credential(tenant, credentialSpec, "bootstrap: "+tenant) + fmt.Sprintf(
		"---\n{apiVersion: credbroker.io/v1, kind: Bootstrap, metadata: {name: %s}, spec: {%s}}\n", tenant, bootstrapSpec)
}

// counts returns a function that wants a result's metric to have grown by one.
func (r launchRig) counts(result string) (check func()) {
	series := `credbroker_launches_total\{result="` + result + `"\}`
	before := r.metric(r.broker, series)
	return func() {
		r.t.Helper()
		if grown := r.metric(r.broker, series) - before; grown != 1 {
			r.t.Errorf("the launches that count as %s have grown by %v, want 1", result, grown)
		}
	}
}

// awaitLine returns the first audit line of an action that fits.
func (r launchRig) awaitLine(action string, fits func(audit.Entry) bool) audit.Entry {
	r.t.Helper()
	var lines []audit.Entry
	r.eventually("an audit line of "+action, func() bool {
		text := r.auditLog()
		lines = slices.DeleteFunc(ParseAudit(r.t, text[:strings.LastIndex(text, "\n")+1]), func(line audit.Entry) bool {
			return line.Action != action || !fits(line)
		})
		return len(lines) > 0
	})
	return lines[0]
}

// stagingOf follows the audit log from an instance's id to the line of its staging.
func (r launchRig) stagingOf(instance string) audit.Entry {
	r.t.Helper()
	reply := r.awaitLine("RelayReply", func(line audit.Entry) bool { return line.Instance == instance })
	return r.awaitAllowed("Stage", reply)
}

// awaitAllowed returns the line of an action on the staging that another line names.
func (r launchRig) awaitAllowed(action string, about audit.Entry) audit.Entry {
	r.t.Helper()
	if about.StagedID == "" {
		r.t.Fatalf("the line names no staging: %+v", about)
	}
	return r.awaitLine(action, func(line audit.Entry) bool {
		return line.StagedID == about.StagedID && line.Verdict == audit.Allow
	})
}

var includeOnce = regexp.MustCompile(`^#include-once\n(https://\S+)\n$`)

// fetch gets what a stub for cloud-init names, from outside the pod.
func (r launchRig) fetch(stub string) (string, error) {
	r.t.Helper()
	match := includeOnce.FindStringSubmatch(stub)
	if match == nil {
		r.t.Fatalf("this is not a stub: %q", stub)
	}
	_, data, err := httpGet(r.t.Context(), r.clientFor("hosts", "ca.crt", nil).Transport, match[1], "")
	return data, err
}

func (r launchRig) expectData(stub, want string) {
	r.t.Helper()
	if got, err := r.fetch(stub); err != nil || got != want {
		r.t.Errorf("the stub leads to %q, %v; want %q", got, err, want)
	}
}

func (r launchRig) expectGone(stub string) {
	r.t.Helper()
	_, err := r.fetch(stub)
	Contains(r.t, fmt.Sprint(err), "403 Forbidden")
}

// expectIgnition has the real Ignition follow a stub. It accepts only data with the stub's hash.
func (r launchRig) expectIgnition(stub, machine string) {
	r.t.Helper()
	Contains(r.t, stub, fmt.Sprintf("sha512-%x", sha512.Sum512([]byte(ignitionConfigOf(machine)))))
	config, err := r.ignition(debiansIgnition, r.Write("stub", stub))
	if err != nil {
		r.t.Fatal(err, config)
	}
	Contains(r.t, config, joinMarker+"-"+machine)
}

// A launchFront stands before a cloud. It notes the user data of each request, and can disturb a launch.
type launchFront struct {
	mu       sync.Mutex
	userData []string
	next     disturbance
}

// A disturbance answers a request in the place of the cloud.
type disturbance func(w http.ResponseWriter, req *http.Request, cloud http.Handler)

// loseReply lets the cloud act, and answers as a gateway that has given up.
func loseReply(w http.ResponseWriter, req *http.Request, cloud http.Handler) {
	cloud.ServeHTTP(httptest.NewRecorder(), req)
	w.WriteHeader(http.StatusBadGateway)
}

// answerWith gives a fixed reply, and the cloud sees nothing.
func answerWith(status int, contentType, body string) disturbance {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body) // The client will notice.
	}
}

// watch returns the user data of all the requests that reach the cloud during a call.
// The first that has some meets the disturbance, unless that is nil.
func (f *launchFront) watch(first disturbance, call func()) []string {
	f.mu.Lock()
	f.userData, f.next = nil, first
	f.mu.Unlock()
	call()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.userData)
}

func (f *launchFront) before(cloud http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if disturb := f.note(userDataIn(peekBody(req))); disturb != nil {
			disturb(w, req, cloud)
			return
		}
		cloud.ServeHTTP(w, req)
	})
}

func (f *launchFront) note(userData []string) (due disturbance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.userData = append(f.userData, userData...)
	if len(userData) > 0 {
		due, f.next = f.next, nil
	}
	return due
}

func peekBody(req *http.Request) []byte {
	body, _ := io.ReadAll(req.Body) // The rig has read it into memory.
	req.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

var (
	jsonString   = regexp.MustCompile(`"([^"\\]|\\.)*"`)
	userDataForm = regexp.MustCompile(`^(#(cloud|include)-|\{"ignition")|` + joinMarker)
)

// userDataIn returns each value of a form or of JSON that is user data, plain or in base64.
// It goes by no field's name, so it does not share a mistake with the broker.
func userDataIn(body []byte) (found []string) {
	var values []string
	if json.Valid(body) {
		for _, quoted := range jsonString.FindAll(body, -1) {
			var value string
			_ = json.Unmarshal(quoted, &value) // The body is valid.
			values = append(values, value)
		}
	} else {
		form, _ := url.ParseQuery(string(body)) // It skips what it cannot read.
		for name := range form {
			values = append(values, form[name]...)
		}
	}
	for _, value := range values {
		if decoded, err := base64.StdEncoding.DecodeString(value); err == nil {
			value = string(decoded)
		}
		if userDataForm.MatchString(value) {
			found = append(found, value)
		}
	}
	return found
}
