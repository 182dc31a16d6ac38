package nutanix

import (
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

const anID = "00000000-0000-4000-8000-ffffffffffff"

func TestNoCallThatMakesOrHidesACredentialIsRelayed(t *testing.T) {
	for _, path := range []string{
		"/oauth/client", "/oauth/generate_token", "/users", "/users/" + anID, "/users/me/keys", "/ssh_user",
		"/clusters/" + anID + "/cloud_credentials/AWS/list", "/clusters/" + anID + "/certificates/pemkey",
		"/batch", "/fanout_proxy", "/remote_rpc_request", "/graphql", "/projects_internal", "/vms/" + anID + "/ngt",
		"/../../iam/v4.0/authn/users",
	} {
		if prism.Relayed.MatchString(base + path) {
			t.Errorf("%s is relayed", path)
		}
	}
}

func TestEveryCallOfAProfileIsRelayedOrAnswered(t *testing.T) {
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("nutanix", profile) {
			_, path, _ := strings.Cut(strings.ReplaceAll(pattern, "*", anID), " ")
			if path != logoutPath && !prism.Relayed.MatchString(path) {
				t.Errorf("%s has %s, which is refused", profile, pattern)
			}
		}
	}
}

func TestOnlyALongCookieIsASession(t *testing.T) {
	const session = "session=0123456789abcdef"
	with := func(cookies ...string) *http.Response {
		return &http.Response{Header: http.Header{"Set-Cookie": cookies}}
	}
	header := cookiesOf(with("locale=en; Path=/", session+"; Secure"), nil) //nolint:bodyclose // It has no body.
	masked, _ := provider.MatcherOf(header).Mask("open " + session)
	if header.Value.Reveal() != "locale=en; "+session || !strings.HasPrefix(masked, "open ") || strings.Contains(masked, "0123") {
		t.Errorf("the cookies are %s, and a reply is %s", header.Value.Reveal(), masked)
	}
	if cookiesOf(with("locale=en"), nil) != nil { //nolint:bodyclose // It has no body.
		t.Error("a reply with no session gave one")
	}
}
