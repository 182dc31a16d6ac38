package server

import (
	"context"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/providerspec/resolve/verdict"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func (s credentialService) ResolveProviderSpec(
	ctx context.Context, req *pb.ResolveProviderSpecRequest,
) (*pb.ResolveProviderSpecResponse, error) {
	call := callOf(ctx)
	r, err := s.broker.ResolveSpec(ctx, call, []byte(req.GetProviderSpec()))
	if err != nil {
		return nil, err
	}
	reply := &pb.ResolveProviderSpecResponse{
		Outcome:      verdict.Outcome(r.Plan),
		ProviderSpec: string(r.Spec),
		Endpoint:     r.Endpoint.String(),
		RequestId:    call.ID(),
	}
	if r.Credential != nil {
		reply.CredentialName = r.Credential.Name
	}
	if r.Release.Session != nil {
		reply.Credential = credential(r.Release)
	}
	return reply, nil
}

func (s adminService) ExplainProviderSpec(
	ctx context.Context, req *pb.ExplainProviderSpecRequest,
) (*pb.ExplainProviderSpecResponse, error) {
	plan, err := s.broker.ExplainSpec(callOf(ctx), broker.SpecQuestion{
		Issuer:      req.GetIssuer(),
		Subject:     req.GetSubject(),
		Spec:        []byte(req.GetProviderSpec()),
		Unmodified:  req.GetUnmodifiedController(),
		Intercepted: req.GetIntercepted(),
		Only:        req.GetCredential(),
	})
	if err != nil {
		return nil, err
	}
	reply := verdict.Of(plan)
	reply.Intercepted = req.GetIntercepted()
	return reply, nil
}
