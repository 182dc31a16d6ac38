package openstack

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// idForm keeps an id of Keystone's from steering the URL that it goes into.
var idForm = regexp.MustCompile(`^[\w-][\w.@-]{0,127}$`)

// keystone calls one authURL. It uses no link and no catalog entry from a reply.
type keystone struct {
	url    endpoint.URL
	client func() *http.Client
	// ca is the root's CA that the client trusts, and relay trusts it too. Both are zero if the root has none.
	ca    string
	relay http.RoundTripper
}

// keystoneFor returns the way to Keystone for a root. One that brings a CA gets connections of its own.
func (m *minter) keystoneFor(r root.Root) keystone {
	if r.CA == "" {
		return m.keystone
	}
	if last := m.withRootsCA.Load(); last != nil && last.ca == r.CA {
		return *last
	}
	client, relay := m.clients.Trusting(r.CA)
	k := keystone{url: m.keystone.url, client: func() *http.Client { return client }, ca: r.CA, relay: relay}
	m.withRootsCA.Store(&k)
	return k
}

// as returns a client that sends a token, unless that is empty.
func (k keystone) as(token secret.Value) *gophercloud.ServiceClient {
	p := &gophercloud.ProviderClient{HTTPClient: *k.client(), TokenID: token.Reveal()}
	p.UserAgent.Prepend("credbroker")
	return &gophercloud.ServiceClient{ProviderClient: p, Endpoint: k.url.String() + "/"}
}

// A token is Keystone's reply to a login.
type token struct {
	description
	AuditIDs   []string `json:"audit_ids"`
	Credential struct {
		Name        string `json:"name"`
		Restricted  bool   `json:"restricted"`
		AccessRules []any  `json:"access_rules"`
	} `json:"application_credential"`

	value secret.Value
	// issuer is how the token was got, and so where it may be sent.
	issuer keystone
	// asked is when the login began, by the broker's clock. IssuedAt is about the same moment, by Keystone's.
	asked time.Time
}

// A description is the part of a token's body that callers may see.
type description struct {
	Methods   []string  `json:"methods"`
	IssuedAt  moment    `json:"issued_at"`
	ExpiresAt moment    `json:"expires_at"`
	User      named     `json:"user"`
	Project   named     `json:"project"`
	Roles     []named   `json:"roles"`
	Catalog   []service `json:"catalog"`
}

type named struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Domain *named `json:"domain,omitempty"`
}

// domain returns the zero value if Keystone named none.
func (n named) domain() named {
	if n.Domain == nil {
		return named{}
	}
	return *n.Domain
}

// A moment is a time of Keystone's. It is in UTC, but does not say so if it comes from an application credential.
type moment struct{ time.Time }

func (m *moment) UnmarshalJSON(text []byte) (err error) {
	m.Time, err = time.Parse(`"2006-01-02T15:04:05"`, string(text))
	if err != nil {
		return m.Time.UnmarshalJSON(text)
	}
	return nil
}

func (t *token) life() time.Duration { return t.ExpiresAt.Sub(t.IssuedAt.Time) }

// local turns a time of Keystone's clock into one of the broker's.
func (t *token) local(theirs moment) time.Time { return t.asked.Add(theirs.Sub(t.IssuedAt.Time)) }

func (k keystone) login(ctx context.Context, s step, options *tokens.AuthOptions) (*token, error) {
	asked := time.Now()
	result := tokens.Create(ctx, k.as(secret.Value{}), options)
	var body struct{ Token token }
	if err := result.Result.ExtractInto(&body); err != nil {
		return nil, s.explain(err)
	}
	t, value := &body.Token, result.Header.Get("X-Subject-Token")
	t.value, t.issuer, t.asked = secret.New(value), k, asked
	switch {
	case value == "" || !printable.Is(value) || t.IssuedAt.IsZero() || t.life() <= 0 || !idForm.MatchString(t.User.ID):
		return nil, unavailable.Because(
			"Keystone's reply to %s lacks a token, its times or its user; check spec.openstack.authURL", s.what)
	case !idForm.MatchString(t.Project.ID):
		return nil, refused.Because("Keystone's token is for no project; check the root's project")
	}
	return t, nil
}

// A listedCredential is an application credential, without its secret.
type listedCredential struct {
	ID, Name  string
	ExpiresAt moment `json:"expires_at"`
}

// listCredentials does without gophercloud's pager, which would take the owner's token to wherever a link points.
func listCredentials(ctx context.Context, owner *token, filter url.Values) ([]listedCredential, error) {
	var list struct {
		Credentials []listedCredential `json:"application_credentials"`
	}
	client := owner.issuer.as(owner.value)
	address := client.ServiceURL("users", owner.User.ID, "application_credentials")
	if filter != nil {
		address += "?" + filter.Encode()
	}
	if _, err := client.Get(ctx, address, &list, nil); err != nil { //nolint:bodyclose // gophercloud closes it.
		return nil, listing.explain(err)
	}
	return list.Credentials, nil
}

// deleteCredential reports whether there was one to delete.
func deleteCredential(ctx context.Context, owner *token, id string) (found bool, err error) {
	if !idForm.MatchString(id) {
		return false, refused.Because("an application credential has an id that is unfit for a URL; delete it by hand")
	}
	err = applicationcredentials.Delete(ctx, owner.issuer.as(owner.value), owner.User.ID, id).Err
	if err != nil && !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return false, deleting.explain(err)
	}
	return err == nil, nil
}
