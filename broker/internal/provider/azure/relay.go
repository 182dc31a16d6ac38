package azure

import (
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

var _ interface {
	provider.Relayer
	provider.BodyReader
} = (*minter)(nil)

// auxiliaryTokens is the header for a client's tokens of further Entra tenants.
const auxiliaryTokens = "X-Ms-Authorization-Auxiliary" //nolint:gosec // It is a header's name.

// maxQuoted bounds what an error quotes of a request.
const maxQuoted = 200

func (m *minter) Transport() http.RoundTripper { return m.transport() }

// Inspect names a call as ARM does, and refuses one that could make or show a credential.
func (m *minter) Inspect(call *provider.Call) (provider.Operation, error) {
	var unnamed provider.Operation
	if len(call.Header.Values(auxiliaryTokens)) > 0 {
		return unnamed, fault.New(fault.RequestNotAllowed,
			"a call with %s is not relayed, since a Credential is for one Entra tenant", auxiliaryTokens)
	}
	method, target := call.Grant.Request()
	if !isManagerPath(target.Segments) {
		return unnamed, checkOtherCall(method, target)
	}
	op, ok := readOperation(method, target.Segments)
	if !ok {
		return unnamed, fault.New(fault.InvalidRequest,
			"the path has a resource provider, type or action that is not spelled in plain letters and digits")
	}
	if isPartName(op.String()) {
		return unnamed, fault.New(fault.InvalidRequest, "the path names a field of a resource; write the resource itself")
	}
	if err := m.checkOperation(op); err != nil {
		return provider.Operation{Name: op.String()}, err
	}
	name, err := narrow(call, op)
	return provider.Operation{Name: name}, err
}

func (m *minter) checkOperation(op operation) error {
	name := op.String()
	switch {
	case op.touchesCredential():
		return fault.New(fault.RequestNotAllowed,
			"%s could create or reveal a credential, so it is never relayed", printable.Clip(name, maxQuoted))
	case op.allowedByDefault(), isOneOf(name, m.doc.Spec.Azure.AllowedOperations()...):
		return nil
	}
	return fault.New(fault.RequestNotAllowed,
		"%s is relayed only if spec.azure.allowOperations lists it", printable.Clip(name, maxQuoted))
}

// checkOtherCall is for ARM's batch endpoint, Microsoft Graph, Key Vault and all else that names no ARM resource.
// What a write does there is decided by its body, which can add a password or hold further calls.
func checkOtherCall(method string, target endpoint.Target) error {
	path := printable.Clip(target.Path(), maxQuoted)
	switch {
	case slices.ContainsFunc(target.Segments, isCredentialWord):
		return fault.New(fault.RequestNotAllowed,
			"%s %s could create or reveal a credential, so it is never relayed", method, path)
	case verbs[method] != "read":
		return fault.New(fault.RequestNotAllowed,
			"%s %s is not relayed: a call that names no resource of Azure Resource Manager may only read", method, path)
	}
	return nil
}

func (*minter) Observe(_ *provider.Call, status int, _ http.Header) bool {
	return status == http.StatusUnauthorized
}
