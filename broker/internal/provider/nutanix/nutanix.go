// Package nutanix is the provider for version 3 of the API of Nutanix's Prism. Its session is the cookies of a
// login, which the broker relays with and never hands out.
package nutanix

import (
	"context"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/restsession"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	base       = "/api/nutanix/v3"
	loginPath  = base + "/users/me"
	logoutPath = base + "/logout"
	// A cookie under shortestSession bytes is a setting, such as a language. Masking it would damage replies.
	shortestSession = 16
)

var (
	username = root.Field{Name: "USERNAME"}
	password = root.Field{Name: "PASSWORD", GuessableBelow: root.Always}
	fields   = root.Declared("nutanix", username, password)
)

var prism = &restsession.API{
	Server: "Prism", Accept: "application/json",
	Check:  restsession.Request{Method: http.MethodGet, Path: loginPath},
	Logout: restsession.Request{Method: http.MethodGet, Path: logoutPath},
	// This leaves out oauth, users, certificates and cloud_credentials, and batch and the proxies, which carry any call.
	Relayed: restsession.Paths(
		loginPath,
		base+`/(clusters|hosts)/(list|{id})`,
		base+`/(vms|images|subnets|projects|tasks|volume_groups|vpcs|floating_ips)(/list|/{id})?`,
		base+`/vms/{id}/(clone|power_cycle|reset|(acpi|guest)_(reboot|shutdown))`,
		base+`/categories/{}(/{})?`,
		base+`/category/query`,
	),
	Withheld: []string{"X-Ntnx-Api-Key"},
	Complete: func(k *restsession.Keeper) provider.Minter { return minter{k} },
}

// New returns the provider.
func New(dial outbound.DialFunc) provider.Provider { return restsession.New(dial, prism) }

type minter struct{ *restsession.Keeper }

var (
	_ provider.Checker          = minter{}
	_ provider.Authenticator    = minter{}
	_ provider.BodyReader       = minter{}
	_ provider.PlaceholderOwner = minter{}
)

func (minter) Fields() []root.Field { return fields }

func (minter) Check(r root.Root) error { return provider.CheckBasicUser(r.Get(username)) }

func (m minter) Login(r root.Root) provider.Login {
	id := provider.NewLoginID("nutanix", m.Origin(), r.Get(username).Reveal(), r.Get(password).Reveal())
	return provider.Login{ID: id, Password: true}
}

func (m minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.Doc); err != nil {
		return nil, err
	}
	login := restsession.Request{
		Method: http.MethodGet, Path: loginPath, Header: restsession.Basic(r.Get(username).Reveal(), r.Get(password)),
	}
	return m.LogIn(ctx, login, "check the user and its password, and that it is not locked",
		func(reply *http.Response) *provider.Header { return cookiesOf(reply, provider.MaskedWithSession(r)) })
}

// cookiesOf keeps every cookie, since their names differ between versions of Prism.
func cookiesOf(reply *http.Response, rootSecrets []secret.Value) *provider.Header {
	var pairs []string
	var sessions []secret.Value
	for _, cookie := range reply.Cookies() {
		//nolint:gosec // A request's cookie has no attributes.
		pairs = append(pairs, (&http.Cookie{Name: cookie.Name, Value: cookie.Value, Quoted: cookie.Quoted}).String())
		if len(cookie.Value) >= shortestSession {
			sessions = append(sessions, secret.New(cookie.Value))
		}
	}
	if sessions == nil {
		return nil
	}
	return &provider.Header{
		Name: "Cookie", Value: secret.New(strings.Join(pairs, "; ")), Secrets: append(sessions, rootSecrets...),
	}
}

// BodyLimit has a look-up read whole. Before a body that streams, the broker would first check the session.
func (minter) BodyLimit(call *provider.Call) int {
	if _, target := call.Grant.Request(); strings.HasSuffix(target.Path(), "/list") {
		return provider.MaxBody
	}
	return 0
}

// Inspect answers a logout, since other callers share the session.
func (m minter) Inspect(call *provider.Call) (provider.Operation, error) {
	operation, err := m.Keeper.Inspect(call)
	if operation.Name == "GET "+logoutPath {
		return provider.Operation{Name: operation.Name, Answer: []byte("{}")}, nil
	}
	return operation, err
}

func (minter) Placeholder(p placeholder.Placeholder, _ func() (root.Root, error)) (map[string]string, error) {
	return map[string]string{username.Name: p.Name(), password.Name: p.Secret().Reveal()}, nil
}

// VerifyRequest takes basic authentication, or else the one cookie that the agent has set after that.
func (minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	if len(proof.Header.Values("Authorization")) > 0 {
		user, sent, ok := restsession.BasicIn(proof.Header)
		return ok && user == p.Name() && p.HasSecret(sent)
	}
	cookies := (&http.Request{Header: proof.Header}).CookiesNamed(placeholder.PrismCookie)
	return len(cookies) == 1 && p.HasSecret(cookies[0].Value)
}
