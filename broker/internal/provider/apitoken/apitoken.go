// Package apitoken is the provider for APIs that have only long-lived tokens. Its
// session is the root itself, which the broker relays with and never hands out.
package apitoken

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
)

var (
	token    = root.Field{Name: "TOKEN", GuessableBelow: 32}
	username = root.Field{Name: "USERNAME", Optional: true}
	password = root.Field{Name: "PASSWORD", Optional: true, GuessableBelow: root.Always}
	// pair is USERNAME:PASSWORD in one value, or a key that stands alone as the user name.
	pair = root.Field{Name: "TOKEN", Optional: true, GuessableBelow: root.Always}

	tokenFields = root.Declared("http", token)
	basicFields = root.Declared("http-basic", username, password, pair)

	variableForm = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// taken matches the variables that the agent sets for itself, or that decide what a command runs.
	taken = regexp.MustCompile(`(?i)^(PATH|HOME|LD_\w+|\w+_PROXY|SSL_CERT_\w+|CREDBROKER_\w+|AWS_\w+|OS_\w+|` +
		`AZURE_(TENANT|CLIENT|AUTHORITY|SUBSCRIPTION)_\w+|IDENTITY_(ENDPOINT|HEADER)|GOOGLE_(APPLICATION_CREDENTIALS|SERVICE_ACCOUNT))$`)
)

type cloud struct{ clients *outbound.Clients }

// New returns the provider.
func New(dial outbound.DialFunc) provider.Provider { return cloud{outbound.NewClients(dial)} }

// Remedy has nothing to say: no copy of a session exists.
func (cloud) Remedy([]store.Lease) provider.Remedy { return provider.Remedy{} }

type minter struct {
	provider.HeaderAuth
	doc       *config.Credential
	transport func() http.RoundTripper
	// token is the field of the root that is sent.
	token root.Field
}

func (c cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.HTTP
	errorf := func(field, format string, args ...any) { report.Errorf(doc.Origin, field, format, args...) }
	checkAuth(spec, errorf)
	for field, name := range map[string]string{"spec.http.env": spec.Env, "spec.http.endpointEnv": spec.EndpointEnv} {
		if name != "" && (!variableForm.MatchString(name) || taken.MatchString(name)) {
			errorf(field, "must be the name of a variable that only the API's client reads, such as HZ_TOKEN")
		}
	}
	if spec.Env != "" && spec.Env == spec.EndpointEnv {
		errorf("spec.http.endpointEnv", "is the same variable as env; give each its own")
	}
	provider.CheckOnlyRelayed(doc, report, "http", "the token")
	if doc.Spec.Rules == nil && spec.API == "" {
		report.Warnf(doc.Origin, "spec.rules",
			"is not set, so a caller can do all that the token can at the endpoints; "+
				"list the methods and paths that it needs")
	}
	m := &minter{doc: doc, token: token, transport: c.clients.Relay(doc.Spec.CABundle)}
	api := knownapi.Named(spec.API)
	switch {
	case api == nil:
		return m
	case api.KeyPair:
		m.token = secretKey
		return keyPairMinter{knownMinter{m, api}}
	default:
		return knownMinter{m, api}
	}
}

func checkAuth(spec *config.HTTP, errorf func(field, format string, args ...any)) {
	switch named := spec.Auth == "header"; {
	case spec.API != "": // Package config has checked it, and has set the other fields.
	case !named && spec.Auth != "bearer" && spec.Auth != "basic":
		errorf("spec.http.auth", "must be bearer, basic or header, unless spec.http.api names a known API")
	case !named && spec.Header+spec.Scheme != "":
		errorf("spec.http.auth", "must be header, since spec.http has a header or a scheme")
	case named && !relay.CanCarry(spec.Header):
		errorf("spec.http.header", "must name the header that the API reads its token from, such as X-Auth-Token")
	case spec.Scheme != "" && !httpguts.ValidHeaderFieldName(spec.Scheme):
		errorf("spec.http.scheme", "must be the one word that comes before the token, such as Token")
	}
}

func (m *minter) Fields() []root.Field {
	if m.doc.Spec.HTTP.Auth == "basic" {
		return basicFields
	}
	return tokenFields
}

func (m *minter) Check(r root.Root) error {
	if m.doc.Spec.HTTP.Auth != "basic" {
		return nil
	}
	if r.Get(password).Empty() == r.Get(pair).Empty() || r.Get(username).Empty() && !r.Get(password).Empty() {
		return errors.New("basic authentication needs USERNAME and PASSWORD, or a TOKEN and no PASSWORD")
	}
	return provider.CheckBasicUser(r.Get(username))
}

func (m *minter) Mint(_ context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	spec, value := m.doc.Spec.HTTP, r.Get(m.token)
	scheme, secrets := spec.Scheme, r.Secrets()
	switch spec.Auth {
	case "bearer":
		scheme = "Bearer"
	case "basic":
		user, pass, _ := r.Basic()
		value = secret.New(base64.StdEncoding.EncodeToString([]byte(user.Reveal() + ":" + pass.Reveal())))
		scheme, secrets = "Basic", append(secrets, value)
	}
	return &provider.Session{
		Expires: time.Now().Add(m.doc.TTL),
		Header: &provider.Header{
			Name:  spec.HeaderName(),
			Value: secret.New(strings.TrimSpace(scheme + " " + value.Reveal())), Secrets: secrets,
		},
	}, nil
}

func (m *minter) Transport() http.RoundTripper { return m.transport() }

// Inspect leaves every request to the operator's rules.
func (*minter) Inspect(*provider.Call) (provider.Operation, error) { return provider.Operation{}, nil }

// Observe never reports a rejection, since another mint would give the same token.
func (*minter) Observe(*provider.Call, int, http.Header) bool { return false }
