package server

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type credentialService struct {
	pb.UnimplementedCredentialServiceServer
	broker  *broker.Broker
	watches *watches
	boot    *broker.BootEndpoint
}

func (s credentialService) Issue(ctx context.Context, req *pb.IssueRequest) (*pb.IssueResponse, error) {
	call := callOf(ctx)
	release, err := s.broker.Issue(ctx, call, wire.Ref(req.GetRef()), req.GetEndpoint())
	if err != nil {
		return nil, err
	}
	return &pb.IssueResponse{Credential: credential(release), RequestId: call.ID()}, nil
}

func credential(r broker.Release) *pb.Credential {
	c := &pb.Credential{
		Name: r.Credential.Name, Tenant: r.Credential.Tenant, Endpoint: r.Endpoint.String(),
		ExpiresAt: timestamppb.New(r.Expires), RenewAt: timestamppb.New(r.RenewAt), LeaseId: r.LeaseID,
	}
	if set := messages[r.Credential.Provider()].setSession; set != nil {
		set(c, r)
	}
	return c
}

func endpoints(doc *config.Credential) (urls []string) {
	for _, url := range doc.Endpoints {
		urls = append(urls, url.String())
	}
	return urls
}

func (s credentialService) DescribeSession(
	ctx context.Context, req *pb.DescribeSessionRequest,
) (*pb.DescribeSessionResponse, error) {
	description, err := s.broker.Describe(ctx, callOf(ctx), wire.Ref(req.GetRef()), req.GetEndpoint())
	if err != nil {
		return nil, err
	}
	return &pb.DescribeSessionResponse{Json: description}, nil
}

func (s credentialService) ListCredentials(
	ctx context.Context, req *pb.ListCredentialsRequest,
) (*pb.ListCredentialsResponse, error) {
	docs, next, err := s.broker.List(callOf(ctx), broker.Page{Size: int(req.GetPageSize()), Token: req.GetPageToken()})
	if err != nil {
		return nil, err
	}
	reply := &pb.ListCredentialsResponse{NextPageToken: next}
	for _, doc := range docs {
		reply.Credentials = append(reply.Credentials, credentialInfo(doc, callOf(ctx).Caller()))
	}
	return reply, nil
}

func credentialInfo(doc *config.Credential, caller authz.Caller) *pb.CredentialInfo {
	info := &pb.CredentialInfo{
		Name: doc.Name, Tenant: doc.Tenant, Provider: doc.Provider(), Source: doc.SourceName(),
		Endpoints: endpoints(doc), RelayOnly: caller.OnlyRelayed(doc),
	}
	if set := messages[doc.Provider()].setInfo; set != nil {
		set(info, &doc.Spec)
	}
	return info
}

func loginOf(req *pb.CheckLoginRequest) broker.Login {
	return broker.Login{
		PlaceholderID: req.GetPlaceholderId(), URL: req.GetUrl(),
		Name: string(req.GetName()), Proof: secret.New(string(req.GetSecret())),
	}
}

func (s credentialService) CheckLogin(ctx context.Context, req *pb.CheckLoginRequest) (*pb.CheckLoginResponse, error) {
	doc, err := s.broker.CheckLogin(callOf(ctx), loginOf(req))
	if err != nil {
		return nil, err
	}
	return &pb.CheckLoginResponse{Credential: credentialInfo(doc, callOf(ctx).Caller())}, nil
}
