package vsphere

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/secret"
)

const restSession = "/rest/com/vmware/cis/session"

var serviceInstance = vimsoap.Reference("_this", "ServiceInstance", "ServiceInstance")

// A session is the State of a provider.Session.
type session struct {
	// token is the SOAP API's cookie, or the REST API's id.
	token secret.Value
	mask  *mask.Matcher

	// The rest is only for the SOAP API.
	isQuoted bool
	// key is in the references to the session's own objects.
	key secret.Value
	// user is the name as vCenter spells it.
	user                      string
	sessionManager, collector string
	objects                   *objects
}

func sessionOf(s *provider.Session) *session { return s.State.(*session) }

func (s *session) addCookie(to *http.Request) {
	//nolint:gosec // A request's cookie has no attributes.
	to.AddCookie(&http.Cookie{Name: vimsoap.Cookie, Value: s.token.Reveal(), Quoted: s.isQuoted})
}

func hasInfraUser(r root.Root) bool { return !r.Get(infraUsername).Empty() }

func (*minter) Check(r root.Root) error {
	if hasInfraUser(r) == r.Get(infraPassword).Empty() {
		return errors.New("a second user needs both INFRA_USERNAME and INFRA_PASSWORD")
	}
	return nil
}

// account falls back on the first user, as Kubermatic does.
func (m *minter) account(r root.Root) (user string, _ secret.Value) {
	if m.isInfra && hasInfraUser(r) {
		return r.Get(infraUsername).Reveal(), r.Get(infraPassword)
	}
	return r.Get(username).Reveal(), r.Get(password)
}

func (m *minter) Login(r root.Root) provider.Login {
	user, pass := m.account(r)
	return provider.Login{ID: provider.NewLoginID("vsphere", m.vcenter.String(), user, pass.Reveal()), Password: true}
}

func (m *minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	logIn := m.logInToSOAP
	if m.isREST {
		logIn = m.logInToREST
	}
	user, pass := m.account(r)
	s, err := logIn(ctx, user, pass)
	if err != nil {
		return nil, err
	}
	s.mask = mask.New(append(provider.MaskedWithSession(r), s.token, s.key)...)
	return &provider.Session{Expires: time.Now().Add(m.doc.TTL), State: s}, nil
}

func (m *minter) logInToSOAP(ctx context.Context, user string, pass secret.Value) (*session, error) {
	service, err := m.callSOAP(ctx, nil, "RetrieveServiceContent", serviceInstance)
	if err != nil {
		return nil, err
	}
	content := service.result()
	if content.SessionManager == "" || content.PropertyCollector == "" {
		return nil, service.explain("the request for its service content")
	}
	// vCenter has opened a session for that request, and the login is to be of that one.
	s := &session{sessionManager: content.SessionManager, collector: content.PropertyCollector, objects: newObjects()}
	s.takeCookie(service)
	login, err := m.callSOAP(ctx, s, "Login", vimsoap.Reference("_this", "SessionManager", s.sessionManager),
		vimsoap.Text("userName", user), vimsoap.Text("password", pass.Reveal()), vimsoap.Text("locale", "en_US"))
	if err != nil {
		return nil, err
	}
	s.takeCookie(login)
	opened := login.result()
	switch {
	case login.hasFault("InvalidLogin"):
		return nil, errWrongPassword
	case login.hasFault("NoPermission"):
		return nil, refused.Because("vCenter knows the user, but gives it no role; give it one")
	case opened.Key == "" || s.token.Empty():
		return nil, login.explain("the login")
	}
	s.key, s.user = secret.New(opened.Key), opened.UserName
	return s, nil
}

func (s *session) takeCookie(from *reply) {
	for _, cookie := range from.Cookies() {
		if cookie.Name == vimsoap.Cookie {
			s.token, s.isQuoted = secret.New(cookie.Value), cookie.Quoted
		}
	}
}

func (m *minter) logInToREST(ctx context.Context, user string, pass secret.Value) (*session, error) {
	login, err := m.call(ctx, http.MethodPost, restSession, nil, func(r *http.Request) {
		r.SetBasicAuth(user, pass.Reveal())
		r.Header.Set("Vmware-Use-Header-Authn", "true")
	})
	if err != nil {
		return nil, err
	}
	if login.StatusCode == http.StatusUnauthorized {
		return nil, errWrongPassword
	}
	var opened struct{ Value string }
	if login.StatusCode != http.StatusOK || json.Unmarshal(login.body, &opened) != nil || opened.Value == "" {
		return nil, login.explain("the login to its REST API")
	}
	return &session{token: secret.New(opened.Value)}, nil
}

func (m *minter) IsAlive(ctx context.Context, kept *provider.Session) (bool, error) {
	var answer *reply
	var err error
	if m.isREST {
		answer, err = m.callREST(ctx, sessionOf(kept), http.MethodPost, restSession+"?~action=get")
	} else {
		answer, err = m.callSOAP(ctx, sessionOf(kept), "CurrentTime", serviceInstance)
	}
	if err != nil {
		return false, err
	}
	return !answer.isUnauthenticated(), nil
}

func (m *minter) LogOut(ctx context.Context, kept *provider.Session) error {
	s := sessionOf(kept)
	var answer *reply
	var err error
	if m.isREST {
		answer, err = m.callREST(ctx, s, http.MethodDelete, restSession)
	} else {
		answer, err = m.callSOAP(ctx, s, "Logout", vimsoap.Reference("_this", "SessionManager", s.sessionManager))
	}
	if err != nil || answer.StatusCode/100 == 2 || answer.isUnauthenticated() {
		return err
	}
	return answer.explain("the logout")
}
