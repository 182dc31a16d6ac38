package apitoken

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

func TestInterceptTakesEveryPartOfAPlaceholder(t *testing.T) {
	p := placeholder.New(secret.New("key"), "acme", "acme", 1)
	token := p.Secret().Reveal()
	basic := func(pair string) []string {
		return []string{"basic " + base64.StdEncoding.EncodeToString([]byte(pair))}
	}
	for name, test := range map[string]struct {
		header http.Header
		want   bool
	}{
		"the host's own header":    {http.Header{"X-Key": {token}}, true},
		"Authorization":            {http.Header{"Authorization": {"Bearer " + token}}, true},
		"a UUID":                   {http.Header{"X-Key": {p.UUID().Reveal()}}, true},
		"a tenant's own UUID":      {http.Header{"X-Key": {"c0edb123-4567-4abc-8def-0123456789ab"}}, false},
		"a second value":           {http.Header{"X-Key": {"own", token}}, true},
		"a token cut short":        {http.Header{"X-Key": {token[:30]}}, true},
		"a user and a password":    {http.Header{"Authorization": basic(p.Name() + ":" + token)}, true},
		"the user alone":           {http.Header{"Authorization": basic(p.Name() + ":own")}, true},
		"the password alone":       {http.Header{"Authorization": basic("own:" + token)}, true},
		"base64 that ends badly":   {http.Header{"Authorization": {basic(token + ":")[0] + "!"}}, true},
		"a tenant's own token":     {http.Header{"X-Key": {"own"}, "Authorization": basic("own:own")}, false},
		"a header that is no key":  {http.Header{"X-Key": {"own"}, "X-Note": {token}}, false},
		"no authentication at all": {http.Header{}, false},
	} {
		_, got := (&server{}).Intercept(&http.Request{Header: test.header}, protocol.Host{TokenHeaders: []string{"x-key"}})
		if got != test.want {
			t.Errorf("%s: intercepted is %v", name, got)
		}
	}
}

func TestErrorsAreInTheAPIsForm(t *testing.T) {
	for _, test := range []struct {
		host   string
		reason fault.Reason
		status int
		body   string
	}{
		{"api.hetzner.cloud", fault.SourceUnavailable, 403, `{"error":{"code":"source_unavailable","message":"why"}}`},
		{"api.digitalocean.com", fault.Unauthenticated, 403, `{"id":"unauthenticated","message":"why"}`},
		{"api.digitalocean.com", fault.ShuttingDown, 503, `{"id":"shutting_down","message":"why"}`},
		{"api.linode.com", fault.ShuttingDown, 502, `{"errors":[{"reason":"why"}]}`},
		{"api.vultr.com", fault.ShuttingDown, 424, `"error":"why"`},
		{"api.vultr.com", fault.Suspended, 403, `"error":"why"`},
		{"api.scaleway.com", fault.Suspended, 403, `{"message":"why","type":"suspended"}`},
		{"engine.anexia-it.com", fault.Suspended, 403, `{"error":{"code":424,"message":"why"}}`},
		{"api.example", fault.SourceUnavailable, 403, `"message":"why"`},
	} {
		w := httptest.NewRecorder()
		errorWriter(test.host)(w, refusal.New(http.StatusServiceUnavailable, test.reason, "why"))
		if w.Code != test.status || !strings.Contains(w.Body.String(), test.body) {
			t.Errorf("%s at %s is %d %s", test.reason, test.host, w.Code, w.Body)
		}
	}
}
