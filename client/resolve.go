package client

import (
	"context"
	"errors"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/secret"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A Lookup reads one key of a "Secret" or a "ConfigMap" in the tenant's cluster,
// with the controller's own access. Its errors must not hold the value. For a key
// that the object lacks, it may return "": a spec with a whole credential of
// the tenant's own can do without most.
type Lookup func(ctx context.Context, kind, namespace, name, key string) (string, error)

// A Resolution is a provider spec that may be used. It is safe to log.
type Resolution struct {
	// Spec is the JSON to use in place of the Machine's. Its references to the
	// tenant's credential and endpoint are looked up, and it holds nothing secret of the platform's.
	Spec Secret
	// Name is the platform's Credential, or empty if Spec has the tenant's own.
	Name string
	// Endpoint is the entry of the allowlist that matched.
	Endpoint string
	// Relayed says that calls must go through [Client.Relay], with Name.
	Relayed bool
	// Credential is nil if Name is empty or the Credential is relayed.
	Credential *Credential
	RequestID  string
}

// ResolveProviderSpec checks the spec.providerSpec.value of a machine-controller
// Machine, and returns the credential to use it with. A refusal names the field
// in [Error.Field]. If lookUp is nil, a spec that needs it is refused.
func (c *Client) ResolveProviderSpec(ctx context.Context, spec []byte, lookUp Lookup) (*Resolution, error) {
	if !utf8.Valid(spec) {
		return nil, invalid(errors.New("the provider spec is not UTF-8"))
	}
	// What cannot be parsed goes to the broker as it is, so that the refusal is in its audit log.
	if parsed, err := providerspec.Parse(spec); err == nil && lookUp != nil {
		read := func(r providerspec.Reference) (string, error) {
			return lookUp(ctx, r.Kind, r.Namespace, r.Name, r.Key)
		}
		if err := parsed.Inline(read); err != nil {
			failure := fault.From(err)
			return nil, &Error{
				Code: codes.FailedPrecondition, Reason: string(failure.Reason),
				Message: failure.Message, Field: failure.Field,
			}
		}
		spec = parsed.JSON()
	}
	reply, err := c.rpc.ResolveProviderSpec(ctx, &pb.ResolveProviderSpecRequest{ProviderSpec: string(spec)})
	if err != nil {
		return nil, err
	}
	r := &Resolution{
		Spec: secret.New(reply.GetProviderSpec()), Name: reply.GetCredentialName(), Endpoint: reply.GetEndpoint(),
		Relayed: reply.GetOutcome() == pb.SpecOutcome_SPEC_OUTCOME_RELAYED, RequestID: reply.GetRequestId(),
	}
	if reply.GetCredential() != nil {
		r.Credential = newCredential(reply.GetCredential(), r.RequestID)
	}
	return r, nil
}
