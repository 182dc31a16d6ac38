package authz_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func issuer(name, spec string) string {
	return fmt.Sprintf("---\napiVersion: credbroker.io/v1\nkind: Issuer\nmetadata: {name: %s}\nspec: %s\n", name, spec)
}

func TestTokens(t *testing.T) {
	r := New(t, "acme").Start()
	with := func(claim string, value any) string {
		claims := r.Issuer.Claims(Subject("acme"), time.Hour)
		if claims[claim] = value; value == nil {
			delete(claims, claim)
		}
		return r.Issuer.Sign(claims)
	}
	signed := func(method jwt.SigningMethod, key any) string {
		token := jwt.NewWithClaims(method, r.Issuer.Claims(Subject("acme"), time.Hour))
		token.Header["kid"] = r.Issuer.KeyID
		text, err := token.SignedString(key)
		r.Must(err)
		return text
	}
	impostor := throwaway.NewIssuer(r.Issuer.URL)
	impostor.KeyID = r.Issuer.KeyID

	r.WithToken(with("nbf", time.Now().Add(30*time.Second).Unix())).Get("acme")
	r.WithToken(with("aud", []string{"other", "credbroker"})).Get("acme")
	answers := map[string]bool{}
	for _, c := range [][2]string{
		{with("nbf", time.Now().Add(10*time.Minute).Unix()), "not valid yet"},
		{with("exp", nil), "exp claim is required"},
		{with("exp", time.Now().Unix()-1), "expired"},
		{with("exp", time.Now().UnixMilli()), "must be in seconds"},
		{with("aud", "https://kubernetes.default.svc"), "invalid audience"},
		{with("aud", nil), "aud claim is required"},
		{with("iss", nil), "no Issuer has"},
		{with("sub", nil), "subject is missing"},
		{with("sub", Subject("acme")+"\n"), "invisible character"},
		{signed(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType), "signing method none is invalid"},
		{signed(jwt.SigningMethodHS256, throwaway.JWKS(r.Issuer)), "signing method HS256 is invalid"},
		{impostor.Token(Subject("acme"), time.Hour), "signature is invalid"},
		{"a.b.c", "not a JWT"},
	} {
		answers[r.WithToken(c[0]).Refused("acme", fault.Unauthenticated).Message()] = true
		Contains(t, r.LastAudit().Detail, c[1])
	}
	if len(answers) != 1 {
		t.Errorf("a stranger can tell failures apart: %v", answers)
	}
	Contains(t, r.WithToken(with("pad", strings.Repeat("x", 16<<10))).Refused("acme", fault.Unauthenticated).Message(), "16 KiB")
	r.Connect(Addr, r.TLS(), grpc.WithPerRPCCredentials(Header("Basic "+with("jti", "1")))).Refused("acme", fault.Unauthenticated)
}

func TestSameSubjectFromAnotherIssuer(t *testing.T) {
	r, tenant := New(t, "acme"), throwaway.NewIssuer("https://tenant.test")
	r.Write("tenant.json", string(throwaway.JWKS(tenant)))
	r.Write("config/tenant.yaml", issuer("tenant", "{jwt: {issuer: https://tenant.test, audience: credbroker, jwksFile: ../tenant.json}}"))
	r.Start().WithToken(tenant.Token(Subject("acme"), time.Hour)).Refused("acme", fault.NotAllowed)
	r.WithToken(tenant.Sign(r.Issuer.Claims(Subject("acme"), time.Hour))).Refused("acme", fault.Unauthenticated)
}

func TestLoginIsNotRememberedTooLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		brief, lasting := r.WithToken(r.Issuer.Token(Subject("acme"), 10*time.Second)), r.As(Subject("acme"))
		brief.Get("acme")
		lasting.Get("acme")
		time.Sleep(10 * time.Second)
		brief.Refused("acme", fault.Unauthenticated)
		r.Write("config/jwks.json", string(throwaway.JWKS(throwaway.NewIssuer(r.Issuer.URL))))
		r.Broker.Reload()
		lasting.Refused("acme", fault.Unauthenticated)
	})
}

// oidc is an issuer whose keys are found by discovery.
type oidc struct {
	*throwaway.Issuer
	keys, jwksURI atomic.Value
	fetches       atomic.Int32
	down          atomic.Bool
}

func newOIDC(r *Rig) *oidc {
	o := &oidc{Issuer: throwaway.NewIssuer("https://oidc.test")}
	o.keys.Store(throwaway.JWKS(o.Issuer))
	o.jwksURI.Store("https://oidc.test/keys")
	r.Serve("oidc.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case o.down.Load() || req.Header.Get("Authorization") != "Bearer own-token":
			w.WriteHeader(http.StatusServiceUnavailable)
		case req.URL.Path == "/.well-known/openid-configuration":
			fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": %q}`, o.URL, o.jwksURI.Load())
		case req.URL.Path == "/keys":
			o.fetches.Add(1)
			fmt.Fprintf(w, "%s", o.keys.Load())
		default:
			http.Redirect(w, req, "https://elsewhere.test/keys", http.StatusFound)
		}
	}))
	r.Write("own-token", "own-token\n")
	r.Configure(issuer("oidc", "{jwt: {issuer: https://oidc.test, audience: credbroker, caFile: ../ca.crt, tokenFile: ../own-token}}") +
		Credential("acme", "issuer: platform", "issuer: oidc"))
	r.Start()
	return o
}

func TestUnknownKeyIDs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		o := newOIDC(r)
		wantFetches := func(want int32) {
			t.Helper()
			if got := o.fetches.Load(); got != want {
				t.Fatalf("%d fetches, want %d", got, want)
			}
		}
		r.WithToken(o.Token(Subject("acme"), time.Hour)).Get("acme")
		next := throwaway.NewIssuer(o.URL)
		o.keys.Store(throwaway.JWKS(o.Issuer, next))
		r.WithToken(next.Token(Subject("acme"), time.Hour)).Get("acme")
		wantFetches(2)

		stranger := r.Connect(Addr, r.TLS())
		for cooldown := range int32(2) {
			time.Sleep(10 * time.Second)
			for i := range 500 {
				next.KeyID = fmt.Sprint("random-", cooldown, i)
				token := grpc.PerRPCCredentials(Header("Bearer " + next.Token(Subject("acme"), time.Hour)))
				if _, err := stranger.WhoAmI(t.Context(), &pb.WhoAmIRequest{}, token); Reason(err) != fault.Unauthenticated {
					t.Fatal(err)
				}
			}
			wantFetches(3 + cooldown)
		}
	})
}

func TestIssuerOutageAndWithdrawnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		o := newOIDC(r)
		acme := r.WithToken(o.Token(Subject("acme"), 48*time.Hour))
		o.down.Store(true)
		acme.Refused("acme", fault.IssuerUnavailable)
		o.down.Store(false)
		time.Sleep(time.Second)
		acme.Get("acme")

		o.down.Store(true)
		time.Sleep(time.Hour)
		acme.Get("acme")

		time.Sleep(2 * time.Minute)
		o.down.Store(false)
		o.keys.Store(throwaway.JWKS(throwaway.NewIssuer(o.URL)))
		acme.Get("acme") // This starts the refresh, and does not wait for an issuer that was down.
		time.Sleep(2 * time.Minute)
		acme.Refused("acme", fault.Unauthenticated)

		o.keys.Store(throwaway.JWKS(o.Issuer))
		time.Sleep(time.Minute)
		acme.Get("acme")
		o.keys.Store(throwaway.JWKS(throwaway.NewIssuer(o.URL)))
		time.Sleep(6 * time.Minute)
		acme.Refused("acme", fault.Unauthenticated) // The first login after a quiet time.
	})
}

func TestDiscoveryDialsNothingElse(t *testing.T) {
	for uri, want := range map[string]string{"https://elsewhere.test/keys": "another host", "https://oidc.test/moved": "redirect"} {
		r := New(t, "acme")
		o := newOIDC(r)
		o.jwksURI.Store(uri)
		r.WithToken(o.Token(Subject("acme"), time.Hour)).Refused("acme", fault.IssuerUnavailable)
		Contains(t, r.LastAudit().Detail, want)
		if slices.Contains(r.Net.Dialled(), "elsewhere.test:443") {
			t.Errorf("%s led to another host", uri)
		}
	}
}

func TestClientCertificates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, hosts := New(t), throwaway.NewCA()
		r.Configure(issuer("hosts", fmt.Sprintf("{x509: {caBundle: %q}}", hosts.PEM)))
		r.Start()
		connect := func(usage x509.ExtKeyUsage, names []string, options ...grpc.DialOption) *Caller {
			pair, err := tls.X509KeyPair(hosts.Issue(usage, names...))
			r.Must(err)
			config := r.TLS()
			config.Certificates = []tls.Certificate{pair}
			return r.Connect(Addr, config, options...)
		}
		want := func(c *Caller, subject string) {
			t.Helper()
			if who, err := c.WhoAmI(t.Context(), &pb.WhoAmIRequest{}); who.GetSubject() != subject || (subject == "") != (Reason(err) == fault.Unauthenticated) {
				t.Errorf("got %v, %v; want %q", who, status.Code(err), subject)
			}
		}
		const client = x509.ExtKeyUsageClientAuth
		host := connect(client, []string{"MC.example"})
		want(host, "mc.example")
		want(connect(client, []string{"mc.example", "spiffe://example/mc"}), "spiffe://example/mc")
		want(connect(client, []string{"spiffe://example/a", "spiffe://example/b"}), "")
		want(connect(client, nil), "")
		want(connect(x509.ExtKeyUsageServerAuth, []string{"mc.example"}), "")
		want(connect(client, []string{"mc.example"}, grpc.WithPerRPCCredentials(Header("Bearer bad"))), "")

		r.Configure(issuer("hosts", "{x509: {caFile: ../ca.crt}}"))
		want(host, "") // On the connection that is open.
	})
}
