// Package verdict turns the resolver's plans into the API's messages, for the server and for credctl's offline check.
package verdict

import (
	"strings"

	"github.com/credbroker/credbroker/internal/providerspec/resolve"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Outcome says what a plan comes to.
func Outcome(p resolve.Plan) pb.SpecOutcome {
	switch {
	case p.Denial != nil:
		return pb.SpecOutcome_SPEC_OUTCOME_REFUSED
	case p.Credential == nil:
		return pb.SpecOutcome_SPEC_OUTCOME_TENANTS_OWN
	case p.Relayed:
		return pb.SpecOutcome_SPEC_OUTCOME_RELAYED
	}
	return pb.SpecOutcome_SPEC_OUTCOME_ISSUED
}

// Of describes a plan. It leaves out the spec, which may hold the tenant's secrets.
func Of(p resolve.Plan) *pb.ExplainProviderSpecResponse {
	v := &pb.ExplainProviderSpecResponse{Outcome: Outcome(p), Endpoint: p.Endpoint.String(), Notes: p.Notes}
	if p.Credential != nil {
		v.Credential = p.Credential.Name
	}
	if p.Denial != nil {
		v.Reason, v.Field, v.Message = string(p.Denial.Reason), p.Denial.Field, p.Denial.Message
	} else if pending := p.Pending(); pending != nil {
		v.Notes = append(v.Notes,
			"only a mint can check "+strings.Join(pending, ", ")+", unless the Credential states them")
	}
	return v
}
