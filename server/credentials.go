package server

import (
	"context"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type credentialService struct {
	pb.UnimplementedCredentialServiceServer
	broker  *broker.Broker
	watches *watches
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
	return &pb.Credential{
		Name: r.Credential.Name, Tenant: r.Credential.Tenant, Endpoint: r.Endpoint.String(),
		ExpiresAt: timestamppb.New(r.Expires), RenewAt: timestamppb.New(r.RenewAt), LeaseId: r.LeaseID,
		Value: &pb.Credential_Aws{Aws: &pb.AwsCredential{
			AccessKeyId: r.KeyID, SecretAccessKey: r.AWS.SecretAccessKey.Reveal(), SessionToken: r.AWS.SessionToken.Reveal(),
			Region: r.AWS.Regions[r.Endpoint], AssumedRoleArn: r.AWS.ARN, AssumedRoleId: r.AWS.UserID, RoleArn: r.Credential.Spec.AWS.RoleARN,
		}},
	}
}

func (s credentialService) ListCredentials(ctx context.Context, req *pb.ListCredentialsRequest) (*pb.ListCredentialsResponse, error) {
	docs, next, err := s.broker.List(callOf(ctx), broker.Page{Size: int(req.GetPageSize()), Token: req.GetPageToken()})
	if err != nil {
		return nil, err
	}
	reply := &pb.ListCredentialsResponse{NextPageToken: next}
	for _, doc := range docs {
		info := &pb.CredentialInfo{Name: doc.Name, Tenant: doc.Tenant, Provider: doc.Provider(), Source: doc.SourceName()}
		for _, url := range doc.Endpoints {
			info.Endpoints = append(info.Endpoints, url.String())
		}
		if doc.Spec.AWS != nil {
			info.AwsRoleArn = doc.Spec.AWS.RoleARN
		}
		reply.Credentials = append(reply.Credentials, info)
	}
	return reply, nil
}
