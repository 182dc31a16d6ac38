package broker

import (
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/ref"
)

// Owner says whose share of the limits a request uses. It returns the tenant and the name of the caller's document
// that the request names, or two empty strings. It allows nothing, and serving the request reports any error.
//
// A reference, an Exchange and a Login name a Credential, and a StageRequest names a Bootstrap. A placeholder
// counts only if the request proves it, or else whoever knew its id could use up its tenant's share.
func (b *Broker) Owner(call *Call, request any) (tenant, name string) {
	switch r := request.(type) {
	case ref.Ref:
		return call.ownerOf(r)
	case Exchange:
		if r.PlaceholderID == "" {
			return call.ownerOf(r.Ref)
		}
		if proved, _, err := b.verifyRequest(call, r, &audit.Entry{}); err == nil {
			return call.ownerOf(proved)
		}
	case Login:
		if doc, err := b.verifyLogin(call, r, &audit.Entry{}); err == nil {
			return call.ownerOf(ref.Ref{Name: doc.Name})
		}
	case StageRequest:
		if doc, err := call.state.Policy.Bootstrap(call.caller, r.Bootstrap); err == nil {
			return doc.Tenant, doc.Name
		}
	}
	return "", ""
}

func (c *Call) ownerOf(r ref.Ref) (tenant, name string) {
	doc := c.state.Policy.Selected(c.caller, r)
	if doc == nil {
		return "", ""
	}
	return doc.Tenant, doc.Name
}
