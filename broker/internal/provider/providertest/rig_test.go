package providertest

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/builtin"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

// A rig is one provider, whose every connection lands at one server on loopback.
type rig struct {
	subject
	t        *testing.T
	row      providers.Provider
	provider provider.Provider
	ca       *throwaway.CA
	// handler answers in the place of the subject's cloud, once it is set.
	handler  atomic.Pointer[http.HandlerFunc]
	requests atomic.Int32
}

// eachProvider runs a test for every provider in the table.
func eachProvider(t *testing.T, test func(*testing.T, *rig)) {
	t.Helper()
	for _, row := range providers.Served() {
		t.Run(row.Name, func(t *testing.T) { test(t, newRig(t, row)) })
		for name, form := range subjects {
			if strings.HasPrefix(name, row.SpecField+"/") {
				t.Run(name, func(t *testing.T) {
					r := newRig(t, row)
					r.subject = form()
					test(t, r)
				})
			}
		}
	}
}

func newRig(t *testing.T, row providers.Provider) *rig {
	t.Helper()
	if subjects[row.SpecField] == nil {
		t.Fatalf("%s is in the table of providers; add it to subjects", row.Name)
	}
	r := &rig{subject: subjects[row.SpecField](), t: t, row: row, ca: throwaway.NewCA()}
	server := httptest.NewUnstartedServer(r)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair(r.ca.Issue(x509.ExtKeyUsageServerAuth, hello.ServerName))
		return &pair, err
	}}
	server.StartTLS()
	t.Cleanup(server.Close)
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
	}
	r.provider = builtin.New(dial, func(string) string { return "" }, func() string { return "test" })[row.SpecField]
	if r.provider == nil {
		t.Fatalf("%s is in the table of providers; add its constructor to builtin.New", row.Name)
	}
	return r
}

func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.requests.Add(1)
	if handler := r.handler.Load(); handler != nil {
		(*handler)(w, req)
		return
	}
	r.cloud.ServeHTTP(w, req)
}

func (r *rig) answer(handler http.HandlerFunc) { r.handler.Store(&handler) }

// A credential is a prepared document with its root.
type credential struct {
	doc    *config.Credential
	minter provider.Minter
	root   root.Root
}

// prepare returns a new Credential with a ttl, and what is wrong with it.
func (r *rig) prepare(ttl string) (credential, error) {
	var report config.Report
	set := config.ParseResource("test", "Credential", "acme", map[string]any{
		"from":          map[string]any{"envRef": map[string]string{"name": "MACHINE_ACME"}},
		"callers":       []config.Caller{{Issuer: "platform", Subject: "controller"}},
		"endpoints":     []string{r.endpoint},
		"caBundle":      string(r.ca.PEM),
		"ttl":           ttl,
		r.row.SpecField: json.RawMessage(r.spec),
	}, &report)
	c := credential{doc: set.Credentials[0]}
	c.minter = r.provider.Prepare(c.doc, &report)
	if err := report.Err(); err != nil {
		return c, err
	}
	lookUp := func(f root.Field) (secret.Value, error) { return secret.New(r.root[f.Name]), nil }
	var err error
	c.root, err = root.Assemble(c.minter.Fields(), lookUp, func(f root.Field) string { return "no " + f.Name })
	return c, err
}

func (r *rig) credential() credential {
	r.t.Helper()
	c, err := r.prepare("1h")
	if err != nil {
		r.t.Fatal(err)
	}
	return c
}

func (c credential) grant() authz.Grant { return new(authz.Policy).SelfCheck(c.doc) }

// login mints, and makes a Prober's call too, so that every provider talks to its cloud.
func (c credential) login(ctx context.Context) (*provider.Session, error) {
	session, err := c.minter.Mint(ctx, c.grant(), c.root)
	if prober, ok := c.minter.(provider.Prober); ok && err == nil {
		err = prober.Probe(ctx, session)
	}
	return session, err
}

// relayGrant logs the Credential's caller in, and has a real policy decide on a POST to the endpoint.
func (r *rig) relayGrant(c credential) authz.Grant {
	r.t.Helper()
	var report config.Report
	issuer := throwaway.NewIssuer("https://platform.test")
	set := config.ParseResource("test", "Issuer", "platform", config.IssuerSpec{JWT: &config.JWTIssuer{
		Issuer: issuer.URL, Audience: "credbroker", JWKS: string(throwaway.JWKS(issuer)),
	}}, &report)
	set.Credentials = []*config.Credential{c.doc}
	policy := authz.NewPolicy(&set, nil, authz.Outside{}, &report)
	caller, err := policy.Authenticate(r.t.Context(), authz.Proof{Token: secret.New(issuer.Token("controller", time.Hour))})
	if err != nil {
		r.t.Fatal(err, report.Err())
	}
	url := r.endpoint + cmp.Or(r.action, "/compute/servers")
	decision := policy.DecideRelay(caller, ref.Ref{Name: c.doc.Name}, http.MethodPost, url)
	if decision.Denial != nil {
		r.t.Fatal(decision.Denial)
	}
	return decision.Grant
}

// A reply is what a caller gets of a relayed call.
type reply struct {
	status int
	header http.Header
	body   []byte
}

func (r *reply) Head(status int, header http.Header) error {
	r.status, r.header = status, header
	return nil
}

func (r *reply) Part(part []byte) error {
	r.body = append(r.body, part...)
	return nil
}
