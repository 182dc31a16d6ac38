package broker

import "github.com/credbroker/credbroker/internal/ref"

// CredentialOf says whose share of the limits a request for a reference uses. It decides
// nothing. Both names are empty unless the reference selects one of the caller's Credentials.
func (c *Call) CredentialOf(r ref.Ref) (tenant, name string) {
	doc := c.state.Policy.Selected(c.caller, r)
	if doc == nil {
		return "", ""
	}
	return doc.Tenant, doc.Name
}

// ReferenceOf returns what to give CredentialOf for a request that has a placeholder's id. It verifies nothing.
func (b *Broker) ReferenceOf(placeholderID string) ref.Ref {
	entry, _, _ := b.placeholders.Find(placeholderID) // Serving the request reports the error.
	if entry == nil {
		return ref.Ref{}
	}
	return ref.Ref{Name: entry.Doc.Name}
}

// BootstrapOf is CredentialOf for a Bootstrap, whose name a request may leave out.
func (c *Call) BootstrapOf(asked string) (tenant, name string) {
	doc, err := c.state.Policy.Bootstrap(c.caller, asked)
	if err != nil {
		return "", ""
	}
	return doc.Tenant, doc.Name
}
