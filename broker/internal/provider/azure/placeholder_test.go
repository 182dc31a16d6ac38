package azure

import (
	"errors"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var (
	acme   = placeholder.New(secret.New("key"), "acme", "acme", 1)
	globex = placeholder.New(secret.New("key"), "globex", "globex", 1)
)

func minterFor(spec config.Azure) *minter {
	return &minter{doc: &config.Credential{Spec: config.CredentialSpec{Azure: &spec}}}
}

func rootOf(values map[string]string) func() (root.Root, error) {
	return func() (root.Root, error) {
		return root.Assemble(fields, func(f root.Field) (secret.Value, error) { return secret.New(values[f.Name]), nil }, nil)
	}
}

func TestPlaceholderKeepsOnlyTheTenantAndTheSubscription(t *testing.T) {
	want := map[string]string{
		"TENANT_ID": "t", "SUBSCRIPTION_ID": "s", "CLIENT_SECRET": acme.Secret().Reveal(),
		"CLIENT_ID": "c0edb0c0-6eb1-4011-9018-20288fb6272c", // Platforms have stored it, so it may never change.
	}
	withSecret := map[string]string{"TENANT_ID": "t", "SUBSCRIPTION_ID": "s", "CLIENT_ID": "a", "CLIENT_SECRET": "b"}
	withCertificate := map[string]string{"SUBSCRIPTION_ID": "s", "CLIENT_CERTIFICATE": "c"}
	missing := func() (root.Root, error) { return root.Root{}, errors.New("the root is missing") }
	for name, c := range map[string]struct {
		spec config.Azure
		root func() (root.Root, error)
	}{
		"a secret":      {root: rootOf(withSecret)},
		"a certificate": {config.Azure{TenantID: "t"}, rootOf(withCertificate)},
		"no root":       {config.Azure{TenantID: "t", SubscriptionID: "s", ClientID: "a"}, missing},
	} {
		if got, err := minterFor(c.spec).Placeholder(acme, c.root); err != nil || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
	if _, err := minterFor(config.Azure{}).Placeholder(acme, missing); err == nil {
		t.Error("a placeholder was given with no tenant")
	}
}

func TestPlaceholderClientIDIsAUUIDThatTheAgentKnows(t *testing.T) {
	uuid := regexp.MustCompile(`^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`)
	for _, id := range []string{placeholderClientID(acme), placeholderClientID(globex)} {
		if !uuid.MatchString(id) || !azurename.IsPlaceholderClientID(id) {
			t.Errorf("got %s", id)
		}
	}
}

func TestEveryPartOfThePlaceholderIsVerified(t *testing.T) {
	m, id := minterFor(config.Azure{}), placeholderClientID(acme)
	if !m.VerifyLogin(acme, id, acme.Secret()) || !m.VerifyLogin(acme, strings.ToUpper(id), acme.Secret()) {
		t.Error("the right login was refused")
	}
	if m.VerifyLogin(acme, placeholderClientID(globex), acme.Secret()) || m.VerifyLogin(acme, "", acme.Secret()) ||
		m.VerifyLogin(acme, id, globex.Secret()) {
		t.Error("half a login was accepted")
	}
	for header, want := range map[string]bool{
		"Bearer " + acme.Secret().Reveal():      true,
		"Bearer " + acme.Secret().Reveal()[:63]: false,
		"Bearer " + globex.Secret().Reveal():    false,
		"Bearer " + id:                          false,
	} {
		if m.VerifyRequest(acme, provider.Proof{Header: http.Header{"Authorization": {header}}}) != want {
			t.Errorf("%s: want %v", header, want)
		}
	}
}
