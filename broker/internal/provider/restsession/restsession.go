// Package restsession is the part of a provider that is the same for every REST API whose server keeps sessions,
// and reads a session from one header. The provider adds its login and its placeholder.
package restsession

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/oauth"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// An API describes one kind of server.
type API struct {
	// Server is its name in messages.
	Server string
	// Accept is the media type that the broker asks for in its own calls.
	Accept string
	// Check is a harmless call that needs a session, and Logout ends one.
	Check, Logout Request
	// Relayed matches the escaped paths that are known to make no credential, and to hide no other call.
	Relayed *regexp.Regexp
	// Withheld has the further headers that carry a credential. They pass in neither direction.
	Withheld []string
	// Complete returns the provider's Minter, which embeds the Keeper.
	Complete func(*Keeper) provider.Minter
}

// A Request is a call of the broker's own.
type Request struct {
	Method, Path string
	Header       http.Header
	Body         string
}

type cloud struct {
	api     *API
	clients *outbound.Clients
}

// New returns the provider for an API.
func New(dial outbound.DialFunc, api *API) provider.Provider {
	return cloud{api, outbound.NewClients(dial)}
}

// Remedy has nothing to say: no copy of a session exists.
func (cloud) Remedy([]store.Lease) provider.Remedy { return provider.Remedy{} }

func (c cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	provider.CheckKept(doc, report, c.api.Server)
	caBundle := doc.Spec.CABundle
	return c.api.Complete(&Keeper{
		Doc: doc, api: c.api, client: c.clients.Client(caBundle), transport: c.clients.Relay(caBundle),
	})
}

// A Keeper relays with the sessions of one Credential, checks them, and logs them out. Each has a Header.
type Keeper struct {
	Doc *config.Credential

	api       *API
	client    func() *http.Client
	transport func() http.RoundTripper
}

var (
	_ provider.Relayer       = (*Keeper)(nil)
	_ provider.SessionKeeper = (*Keeper)(nil)
)

// Origin returns where the server is.
func (k *Keeper) Origin() string { return k.Doc.Endpoints[0].Origin() }

// LogIn sends a login, and has read find the session in the reply. If read finds none, it returns nil.
// The hint says what to check if the server refuses.
func (k *Keeper) LogIn(
	ctx context.Context, login Request, hint string, read func(*http.Response) *provider.Header,
) (*provider.Session, error) {
	x := k.exchange()
	reply, err := k.send(ctx, x, login)
	if err != nil {
		return nil, x.Failed("check spec.endpoints")
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusUnauthorized {
		return nil, provider.LoginRefused(x.Refused("%s answered the login with HTTP 401; %s", k.api.Server, hint))
	}
	if reply.StatusCode != http.StatusOK {
		return nil, x.Failed(hint)
	}
	header := read(reply)
	if header == nil {
		return nil, x.Refused("the reply to the login has no session; check that spec.endpoints is %s", k.api.Server)
	}
	return &provider.Session{Expires: time.Now().Add(k.Doc.TTL), Header: header}, nil
}

// IsAlive implements provider.SessionKeeper.
func (k *Keeper) IsAlive(ctx context.Context, session *provider.Session) (bool, error) {
	return k.callWith(ctx, session, k.api.Check)
}

// LogOut implements provider.SessionKeeper.
func (k *Keeper) LogOut(ctx context.Context, session *provider.Session) error {
	_, err := k.callWith(ctx, session, k.api.Logout)
	return err
}

// callWith makes a call, and reports whether the server knew the session.
func (k *Keeper) callWith(ctx context.Context, session *provider.Session, call Request) (known bool, _ error) {
	call.Header = http.Header{session.Header.Name: {session.Header.Value.Reveal()}}
	x := k.exchange()
	reply, err := k.send(ctx, x, call)
	if err != nil {
		return false, x.Failed("check spec.endpoints")
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK, http.StatusNoContent:
		return true, nil
	case http.StatusUnauthorized:
		return false, nil
	}
	return false, x.Failed("the call was " + call.Method + " " + call.Path)
}

func (k *Keeper) exchange() *oauth.Exchange {
	return &oauth.Exchange{Cloud: k.api.Server, Via: k.client(), Origins: []string{k.Origin()}}
}

func (k *Keeper) send(ctx context.Context, x *oauth.Exchange, call Request) (*http.Response, error) {
	var body io.Reader
	if call.Body != "" {
		body = strings.NewReader(call.Body)
	}
	req, err := http.NewRequestWithContext(ctx, call.Method, k.Origin()+call.Path, body)
	if err != nil {
		return nil, err
	}
	req.Header = call.Header
	req.Header.Set("Accept", k.api.Accept)
	return x.RoundTrip(req)
}

// Transport implements provider.Relayer.
func (k *Keeper) Transport() http.RoundTripper { return k.transport() }

// Inspect names a call by its method and path. It refuses any path that the API does not list, whatever the
// operator's rules say. The name comes with a refusal too.
func (k *Keeper) Inspect(call *provider.Call) (provider.Operation, error) {
	method, target := call.Grant.Request()
	named := provider.Operation{Name: profiles.RequestName("", method, target.Path())}
	if !k.api.Relayed.MatchString(strings.TrimSuffix(target.Path(), "/")) {
		return named, fault.New(fault.RequestNotAllowed,
			"%s might make or show a credential, so the broker does not relay it", printable.Clip(named.Name, 200))
	}
	return named, nil
}

// Authorize puts the session in the place of whatever credential the caller sent.
func (k *Keeper) Authorize(call *provider.Call, out *http.Request) error {
	k.withhold(out.Header)
	return provider.HeaderAuth{}.Authorize(call, out)
}

// Observe also suspects status 403, which some calls give for a session that has ended. IsAlive decides.
func (k *Keeper) Observe(_ *provider.Call, status int, header http.Header) (rejected bool) {
	k.withhold(header)
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}

func (k *Keeper) withhold(header http.Header) {
	for _, name := range k.api.Withheld {
		header.Del(name)
	}
}
