package vcd

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/provider/restsession"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/secret"
)

const anID = "00000000-0000-4000-8000-ffffffffffff"

func TestNoCallThatMakesOrShowsACredentialIsRelayed(t *testing.T) {
	const vm = "/api/vApp/vm-" + anID
	for _, path := range []string{
		"/oauth/tenant/acme/register", "/oauth/tenant/acme/token", "/oauth/provider/device_authorization",
		"/cloudapi/1.0.0/tokens", "/cloudapi/1.0.0/serviceAccounts", "/cloudapi/1.0.0/deviceLookup/grant",
		sessionsPath, currentPath, sessionsPath + "/" + anID + "/token", "/api/sessions", "/api/session",
		"/api/admin/user/" + anID, "/api/admin/org/" + anID + "/users", "/cloudapi/1.0.0/entities/" + anID,
		vm + "/screen/action/acquireTicket", vm + "/screen/action/acquireMksTicket", vm + "/action/enableDownload",
		"/transfer/" + anID + "/disk", "/other" + vm,
	} {
		if director.Relayed.MatchString(path) {
			t.Errorf("%s is relayed", path)
		}
	}
}

func TestEveryCallOfAProfileIsRelayedOrAnswered(t *testing.T) {
	sample := strings.NewReplacer("/cloudapi/*", "/cloudapi/2.0.0", "*", anID)
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("vcd", profile) {
			_, path, _ := strings.Cut(sample.Replace(pattern), " ")
			isAnswered := logoutName.MatchString("DELETE "+path) || tokenLoginName.MatchString("POST "+path)
			if !isAnswered && !director.Relayed.MatchString(path) {
				t.Errorf("%s has %s, which is refused", profile, pattern)
			}
		}
	}
}

func TestARootMustBeAWholeLogin(t *testing.T) {
	type values = map[string]string
	for _, c := range []struct {
		root         values
		stated, want string
	}{
		{values{"ORG": "acme", "USERNAME": "ann@acme.test", "PASSWORD": "p"}, "", ""},
		{values{"API_TOKEN": "t"}, "acme", ""},
		{values{"API_TOKEN": "t"}, "", "name of an organization"},
		{values{"ORG": "..", "API_TOKEN": "t"}, "", "name of an organization"},
		{values{"ORG": "acme", "API_TOKEN": "t"}, "a/b", "name of an organization"},
		{values{"ORG": "acme", "USERNAME": "ann"}, "", "USERNAME and PASSWORD, or an API_TOKEN"},
		{values{"ORG": "acme", "USERNAME": "a:b", "PASSWORD": "p"}, "", "colon"},
	} {
		r, err := root.Assemble(fields, func(f root.Field) (secret.Value, error) { return secret.New(c.root[f.Name]), nil }, nil)
		if err != nil {
			t.Fatal(err)
		}
		doc := &config.Credential{Spec: config.CredentialSpec{VCD: &config.VCD{Organization: c.stated}}}
		err = minter{&restsession.Keeper{Doc: doc}}.Check(r)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v in %q: got %v, want %q", c.root, c.stated, err, c.want)
		}
	}
}
