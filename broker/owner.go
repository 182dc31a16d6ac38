package broker

import (
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/ref"
)

// CredentialOf says whose share of the limits a request for a reference uses. It decides
// nothing. Both names are empty unless the reference selects one of the caller's Credentials.
func (c *Call) CredentialOf(r ref.Ref) (tenant, name string) {
	doc := c.state.Policy.Selected(c.caller, r)
	if doc == nil {
		return "", ""
	}
	return doc.Tenant, doc.Name
}

// ReferenceOfRequest returns what to give CredentialOf for a relayed request. A placeholder counts only if the
// request proves it, or else whoever knew its id could use up its tenant's share. Serving the request reports any error.
func (b *Broker) ReferenceOfRequest(call *Call, x Exchange) ref.Ref {
	if x.PlaceholderID == "" {
		return x.Ref
	}
	proved, _, _ := b.verifyRequest(call, x, &audit.Entry{})
	return proved
}

// ReferenceOfLogin is ReferenceOfRequest for a login.
func (b *Broker) ReferenceOfLogin(call *Call, login Login) ref.Ref {
	doc, err := b.verifyLogin(call, login, &audit.Entry{})
	if err != nil {
		return ref.Ref{}
	}
	return ref.Ref{Name: doc.Name}
}

// BootstrapOf is CredentialOf for a Bootstrap, whose name a request may leave out.
func (c *Call) BootstrapOf(asked string) (tenant, name string) {
	doc, err := c.state.Policy.Bootstrap(c.caller, asked)
	if err != nil {
		return "", ""
	}
	return doc.Tenant, doc.Name
}
