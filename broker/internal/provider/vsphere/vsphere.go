// Package vsphere relays calls to a vCenter, with sessions that all callers of a Credential share.
//
// A call passes only if it is listed (operations.go), and reads no session (soap.go). The callers' logins each
// get collectors, filters and views of their own in the shared session (objects.go, exchange.go).
package vsphere

import (
	"net/http"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

var (
	username = root.Field{Name: "USERNAME"}
	password = root.Field{Name: "PASSWORD", GuessableBelow: root.Always}
	// Kubermatic may have a second user, for everything but the cloud controller and the CSI driver.
	infraUsername = root.Field{Name: "INFRA_USERNAME", Optional: true}
	infraPassword = root.Field{Name: "INFRA_PASSWORD", Optional: true, GuessableBelow: root.Always}

	fields = root.Declared("vsphere", username, password, infraUsername, infraPassword)
)

type cloud struct{ clients *outbound.Clients }

// New returns the provider.
func New(dial outbound.DialFunc) provider.Provider { return cloud{outbound.NewClients(dial)} }

// Remedy has nothing to say: no copy of a session exists.
func (cloud) Remedy([]store.Lease) provider.Remedy { return provider.Remedy{} }

// A minter logs one of a Credential's users in to one of vCenter's two APIs.
type minter struct {
	doc       *config.Credential
	vcenter   endpoint.URL
	client    func() *http.Client
	transport func() http.RoundTripper

	isInfra, isREST bool
}

var _ interface {
	provider.Authenticator
	provider.BodyReader
	provider.Checker
	provider.Divided
	provider.LoginOwner
	provider.PlaceholderOwner
	provider.Relayer
	provider.RoleSwitcher
	provider.SessionKeeper
} = (*minter)(nil)

func (c cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	m := &minter{doc: doc, client: c.clients.Client(doc.Spec.CABundle), transport: c.clients.Relay(doc.Spec.CABundle)}
	if len(doc.Endpoints) > 0 {
		m.vcenter = doc.Endpoints[0]
	}
	provider.CheckKept(doc, report, "vCenter")
	return m
}

func (*minter) Fields() []root.Field { return fields }

func (m *minter) Transport() http.RoundTripper { return m.transport() }

func (m *minter) APIOf(target endpoint.Target) (string, provider.Minter) {
	if !vimsoap.IsREST(target.Path()) {
		return "", nil
	}
	rest := *m
	rest.isREST = true
	return "rest", &rest
}
