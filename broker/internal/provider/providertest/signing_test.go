package providertest

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/secret"
)

const signingKey, sessionCookie = "signing-key-0123456789", "cookie-0123456789"

func signature(body []byte) string {
	mac := hmac.New(sha256.New, []byte(signingKey))
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}

// A signer is a provider that reads the operation from the body, signs the body, and keeps a cookie.
type signer struct {
	provider.Relayer // Only for its Transport.
	limit            int
	forgetsMask      bool
}

func (s signer) BodyLimit(*provider.Call) int { return s.limit }

func (signer) Inspect(call *provider.Call) (provider.Operation, error) {
	name, _, _ := strings.Cut(string(call.Body), " ")
	if name == "CloneSession" {
		return provider.Operation{}, fault.New(fault.RequestNotAllowed, "that would make a credential")
	}
	return provider.Operation{Name: name}, nil
}

func (s signer) Authorize(call *provider.Call, out *http.Request) error {
	cookie := call.Session.State.(*secret.Value)
	out.Header.Set("Signature", signature(call.Body))
	out.Header.Set("Cookie", "session="+cookie.Reveal())
	if !s.forgetsMask {
		call.Mask = mask.New(secret.New(signingKey), *cookie)
	}
	return nil
}

func (signer) Observe(call *provider.Call, status int, header http.Header) bool {
	if cookie, err := http.ParseSetCookie(header.Get("Set-Cookie")); err == nil {
		*call.Session.State.(*secret.Value) = secret.New(cookie.Value)
		call.Mask = mask.New(secret.New(signingKey), secret.New(cookie.Value))
	}
	return status == http.StatusUnauthorized
}

func signingCloud(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	switch {
	case req.Header.Get("Signature") != signature(body):
		w.WriteHeader(http.StatusForbidden)
	case string(body) == "Login":
		w.Header().Set("Set-Cookie", "session="+sessionCookie)
		_, _ = io.WriteString(w, "key "+sessionCookie)
	case req.Header.Get("Cookie") != "session="+sessionCookie:
		w.WriteHeader(http.StatusUnauthorized)
	}
}

func TestAProviderCanSignABodyAndHoldACookie(t *testing.T) {
	r := newRig(t, providers.Provider{SpecField: "http"})
	r.answer(signingCloud)
	c := r.credential()
	c.doc.Spec.Rules = []config.Rule{{Methods: []string{http.MethodPost}, Paths: []string{"/**"}}}
	grant, session := r.relayGrant(c), &provider.Session{State: new(secret.Value)}
	cloud := signer{Relayer: c.minter.(provider.Relayer), limit: 1 << 30}
	request := func(body string, length int) relay.Request {
		header := http.Header{"Cookie": {"session=" + sessionCookie}} // The caller's own never counts.
		return relay.Request{Header: header, Length: int64(length), Body: strings.NewReader(body)}
	}

	longest := strings.Repeat("a", provider.MaxBody)
	for _, step := range []struct{ body, want string }{
		{"List vms", `401 "" rejected=true`},
		{"Login", `200 "key *****************" rejected=false`},
		{"List vms", `200 "" rejected=false`},
		{longest, `200 "" rejected=false`},
	} {
		got, result, err := send(t.Context(), cloud, grant, session, request(step.body, -1))
		summary := fmt.Sprintf("%d %q rejected=%v", got.status, got.body, result.Rejected)
		if err != nil || summary != step.want || got.header.Get("Set-Cookie") != "" {
			t.Errorf("%.20s gave %s, %v, %v; want %s", step.body, summary, got.header, err, step.want)
		}
	}
	exchange, err := relay.Prepare(t.Context(), cloud, grant, session, request("List vms", 8))
	if err != nil || exchange.Operation.Name != "List" {
		t.Errorf("the operation is not named: %v", err)
	}

	sent := r.requests.Load()
	small, careless := cloud, cloud
	small.limit, careless.forgetsMask = 4, true
	for name, refused := range map[string]struct {
		cloud   signer
		request relay.Request
		reason  fault.Reason
	}{
		"a refused operation":     {cloud, request("CloneSession", -1), fault.RequestNotAllowed},
		"over the cap":            {cloud, request(longest+"a", -1), fault.InvalidRequest},
		"over the provider limit": {small, request("Login", 5), fault.InvalidRequest},
		"longer than stated":      {cloud, request("Login", 3), fault.InvalidRequest},
		"shorter than stated":     {cloud, request("Login", 9), fault.InvalidRequest},
		"_method in the body":     {cloud, request("_method=DELETE", -1), fault.InvalidRequest},
		"no mask":                 {careless, request("Login", 5), fault.Internal},
	} {
		_, _, err := send(t.Context(), refused.cloud, grant, session, refused.request)
		if failure, ok := errors.AsType[*fault.Error](err); !ok || failure.Reason != refused.reason {
			t.Errorf("%s gave %v", name, err)
		}
	}
	if _, err := relay.Prepare(t.Context(), cloud, c.grant(), session, request("Login", 5)); err == nil {
		t.Error("a grant for the broker's own use was relayed")
	}
	if r.requests.Load() != sent {
		t.Error("a refused request reached the cloud")
	}
}
