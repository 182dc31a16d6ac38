//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

const acceptanceTenant = "acme"

// stockProgram returns the path that 'make acceptance' was given in a variable.
func stockProgram(t *testing.T, variable string) string {
	t.Helper()
	path := os.Getenv("E2E_" + variable)
	if path == "" {
		t.Fatalf("run this test with 'make acceptance %s=PATH'", variable)
	}
	return path
}

// callerWith returns the subject of the component that has a profile.
func callerWith(profile string) string { return "system:serviceaccount:platform:" + profile }

// startUnder starts the broker with one Credential, which lists each component with its profile, and then the agent
// of one component. It returns the placeholder. The spec is as for interceptRig.credential.
func (r *interceptRig) startUnder(profile string, root map[string]string, spec string) map[string]string {
	r.t.Helper()
	var callers []string
	for _, name := range []string{profiles.MachineController, profiles.CloudController, profiles.CSI} {
		callers = append(callers, fmt.Sprintf("{issuer: platform, subject: %q, profile: %s}", callerWith(name), name))
	}
	r.setRoot(acceptanceTenant, root)
	r.Configure(strings.Replace(r.credential(acceptanceTenant, spec),
		fmt.Sprintf("{issuer: platform, subject: %q}", interceptedPod), strings.Join(callers, ", "), 1))
	r.startBroker()
	r.startAgent(callerWith(profile))

	fields := r.placeholder(acceptanceTenant)
	if containsAny(fmt.Sprint(fields), r.rootSecrets) {
		r.t.Fatal("the component would still hold the root")
	}
	return fields
}

// expectProfileToSuffice checks that the calls so far were made under a profile, and that it refused none.
// A stock program may carry on after a refusal, and do less.
func (r *interceptRig) expectProfileToSuffice(profile string) {
	r.t.Helper()
	audit := r.auditLog()
	if !strings.Contains(audit, `"profile":"`+profile+`"`) {
		r.t.Errorf("no call was made under the profile %s", profile)
	}
	for line := range strings.Lines(audit) {
		if strings.Contains(line, "REQUEST_NOT_ALLOWED") {
			r.t.Errorf("under the profile %s, a call was refused: %s", profile, line)
			break
		}
	}
}

// expectNoRefusal is expectProfileToSuffice for a case in which the broker has no other cause to refuse either.
func (r *interceptRig) expectNoRefusal(profile string) {
	r.t.Helper()
	r.expectProfileToSuffice(profile)
	for line := range strings.Lines(r.auditLog()) {
		if strings.Contains(line, `"verdict":"deny"`) {
			r.t.Errorf("the broker refused a call: %s", line)
			break
		}
	}
}

// until is eventually with more patience, and with less load on an API server.
func (w *world) until(what string, holds func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(250 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}
