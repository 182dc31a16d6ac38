// Package vcd is the provider for VMware Cloud Director. Its session is the bearer token of a login with a password
// or an API token, which the broker relays with and never hands out.
package vcd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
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
	sessionsPath = "/cloudapi/1.0.0/sessions"
	currentPath  = sessionsPath + "/current"
	// systemOrg is the provider's own organization, which logs in at other paths.
	systemOrg = "System"
)

var (
	org      = root.Field{Name: "ORG", Optional: true, Scope: true, Variables: []string{"ORGANIZATION"}}
	username = root.Field{Name: "USERNAME", Optional: true, Variables: []string{"USER"}}
	password = root.Field{Name: "PASSWORD", Optional: true, GuessableBelow: root.Always}
	apiToken = root.Field{Name: "API_TOKEN", Optional: true, GuessableBelow: 32}
	fields   = root.Declared("vcd", org, username, password, apiToken)

	// orgForm keeps an organization to one segment of a path, and to the end of a user's name.
	orgForm = regexp.MustCompile(`^[\pL\pN_-][\pL\pN_.-]{0,127}$`)
)

var director = &restsession.API{
	Server: "Cloud Director", Accept: "application/json;version=37.0",
	Check:  restsession.Request{Method: http.MethodGet, Path: currentPath},
	Logout: restsession.Request{Method: http.MethodDelete, Path: currentPath},
	// This leaves out oauth, tokens, service accounts, sessions, users, consoles' tickets, transfers and gateways.
	Relayed: restsession.Paths(
		`/api/(versions|org|query)`,
		`/api/(org|vdc|vdcStorageProfile|network|catalog|catalogItem|vAppTemplate|media|disk|task|vApp)/{id}`,
		`/api/vdc/{id}/(disk|action/(composeVApp|instantiateVAppTemplate))`,
		`/api/disk/{id}/attachedVms`,
		`/api/vApp/{id}/(metadata(/{})?|productSections|(guestCustomization|networkConfig|networkConnection)Section)`,
		`/api/vApp/{id}/action/(deploy|undeploy|recomposeVApp|reconfigureVm)`,
		`/api/vApp/{id}/power/action/(powerOn|powerOff|reboot|reset|shutdown)`,
		`/api/vApp/{id}/disk/action/(attach|detach)`,
		`/cloudapi/[12]\.0\.0/vdcComputePolicies(/{id})?`,
	),
	Withheld: []string{placeholder.DirectorHeader, "X-Vcloud-Authorization"},
	Complete: func(k *restsession.Keeper) provider.Minter { return minter{k} },
}

// New returns the provider.
func New(dial outbound.DialFunc) provider.Provider { return restsession.New(dial, director) }

type minter struct{ *restsession.Keeper }

var (
	_ provider.Checker       = minter{}
	_ provider.Authenticator = minter{}
)

func (minter) Fields() []root.Field { return fields }

func (m minter) organization(r root.Root) string {
	return cmp.Or(m.Doc.Spec.VCD.Organization, r.Get(org).Reveal())
}

// usesToken holds beside a password too, as it does for Cloud Director's clients.
func usesToken(r root.Root) bool { return !r.Get(apiToken).Empty() }

func (m minter) Check(r root.Root) error {
	switch {
	case !orgForm.MatchString(m.organization(r)):
		return errors.New("the login needs the name of an organization, in ORG or spec.vcd.organization, " +
			"of only letters, digits, dots, dashes and underscores")
	case usesToken(r):
		return nil
	case r.Get(username).Empty() || r.Get(password).Empty():
		return errors.New("the login needs USERNAME and PASSWORD, or an API_TOKEN")
	}
	return provider.CheckBasicUser(r.Get(username))
}

func (m minter) Login(r root.Root) provider.Login {
	id := provider.NewLoginID("vcd", m.Origin(), m.organization(r),
		r.Get(username).Reveal(), r.Get(password).Reveal(), r.Get(apiToken).Reveal())
	return provider.Login{ID: id, Password: !usesToken(r)}
}

// Mint gives a session whose State is the name of its organization.
func (m minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.Doc); err != nil {
		return nil, err
	}
	login, hint := m.passwordLogin(r), "check the user, its password and its organization, and that it is not locked"
	if usesToken(r) {
		login, hint = m.tokenLogin(r), "check the API token and its organization, and that it has not been revoked"
	}
	session, err := m.LogIn(ctx, login, hint, func(reply *http.Response) *provider.Header {
		token := tokenIn(reply)
		if token == "" {
			return nil
		}
		return &provider.Header{
			Name: "Authorization", Value: secret.New("Bearer " + token),
			Secrets: append(provider.MaskedWithSession(r), secret.New(token)),
		}
	})
	if err != nil {
		return nil, err
	}
	session.State = m.organization(r)
	return session, nil
}

func (m minter) passwordLogin(r root.Root) restsession.Request {
	user := r.Get(username).Reveal() + "@" + m.organization(r)
	return restsession.Request{
		Method: http.MethodPost, Path: passwordPath(m.organization(r)), Header: restsession.Basic(user, r.Get(password)),
	}
}

func (m minter) tokenLogin(r root.Root) restsession.Request {
	return restsession.Request{
		Method: http.MethodPost, Path: tokenPath(m.organization(r)),
		Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
		Body:   url.Values{"grant_type": {"refresh_token"}, "refresh_token": {r.Get(apiToken).Reveal()}}.Encode(),
	}
}

func passwordPath(organization string) string {
	if strings.EqualFold(organization, systemOrg) {
		return sessionsPath + "/provider"
	}
	return sessionsPath
}

func tokenPath(organization string) string {
	if strings.EqualFold(organization, systemOrg) {
		return "/oauth/provider/token"
	}
	return "/oauth/tenant/" + url.PathEscape(organization) + "/token"
}

// tokenIn returns the token of either kind of login, or "".
func tokenIn(reply *http.Response) string {
	var body struct {
		AccessToken string `json:"access_token"`
	}
	_ = json.NewDecoder(reply.Body).Decode(&body) // The reply to a password has its token in a header.
	return cmp.Or(body.AccessToken, reply.Header.Get(placeholder.DirectorHeader))
}
