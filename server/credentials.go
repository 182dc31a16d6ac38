package server

import (
	"context"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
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
	c := &pb.Credential{
		Name: r.Credential.Name, Tenant: r.Credential.Tenant, Endpoint: r.Endpoint.String(),
		ExpiresAt: timestamppb.New(r.Expires), RenewAt: timestamppb.New(r.RenewAt), LeaseId: r.LeaseID,
	}
	switch {
	case r.AWS != nil:
		c.Value = &pb.Credential_Aws{Aws: &pb.AwsCredential{
			AccessKeyId: r.KeyID, SecretAccessKey: r.AWS.SecretAccessKey.Reveal(), SessionToken: r.AWS.SessionToken.Reveal(),
			Region: r.AWS.Regions[slices.Index(r.Credential.Endpoints, r.Endpoint)], AssumedRoleArn: r.AWS.ARN, AssumedRoleId: r.AWS.UserID, RoleArn: r.Credential.Spec.AWS.RoleARN,
		}}
	case r.Azure != nil:
		c.Value = &pb.Credential_Azure{Azure: &pb.AzureCredential{
			AccessToken: r.Azure.Token.Reveal(), TenantId: r.Azure.TenantID, ClientId: r.Azure.ClientID, SubscriptionId: r.Azure.SubscriptionID,
		}}
	case r.GCP != nil:
		c.Value = &pb.Credential_Gcp{Gcp: &pb.GcpCredential{
			AccessToken: r.GCP.Token.Reveal(), ServiceAccount: r.GCP.ServiceAccount, ProjectId: r.GCP.ProjectID, Scopes: r.Credential.Spec.GCP.Scopes,
		}}
	case r.OpenStack != nil:
		session := &pb.OpenStackCredential{
			Token: r.OpenStack.Token.Reveal(), AuthUrl: authURL(r.Credential), ProjectId: r.OpenStack.ProjectID, UserId: r.OpenStack.UserID,
			PairedEndpoints: endpoints(r.Credential),
		}
		for _, e := range r.OpenStack.Catalog {
			session.Catalog = append(session.Catalog, &pb.CatalogEndpoint{Type: e.Type, Name: e.Name, Interface: e.Interface, Region: e.Region, Url: e.URL})
		}
		c.Value = &pb.Credential_Openstack{Openstack: session}
	}
	return c
}

func endpoints(doc *config.Credential) (urls []string) {
	for _, url := range doc.Endpoints {
		urls = append(urls, url.String())
	}
	return urls
}

func authURL(doc *config.Credential) string {
	if doc.Spec.OpenStack == nil {
		return ""
	}
	return doc.Spec.OpenStack.Keystone().String()
}

func (s credentialService) DescribeSession(ctx context.Context, req *pb.DescribeSessionRequest) (*pb.DescribeSessionResponse, error) {
	description, err := s.broker.Describe(ctx, callOf(ctx), wire.Ref(req.GetRef()), req.GetEndpoint())
	if err != nil {
		return nil, err
	}
	return &pb.DescribeSessionResponse{Json: description}, nil
}

func (s credentialService) ListCredentials(ctx context.Context, req *pb.ListCredentialsRequest) (*pb.ListCredentialsResponse, error) {
	docs, next, err := s.broker.List(callOf(ctx), broker.Page{Size: int(req.GetPageSize()), Token: req.GetPageToken()})
	if err != nil {
		return nil, err
	}
	reply := &pb.ListCredentialsResponse{NextPageToken: next}
	for _, doc := range docs {
		info := &pb.CredentialInfo{Name: doc.Name, Tenant: doc.Tenant, Provider: doc.Provider(), Source: doc.SourceName(), Endpoints: endpoints(doc), OpenstackAuthUrl: authURL(doc)}
		if spec := doc.Spec.HTTP; spec != nil {
			info.Http = &pb.HttpTokenInfo{Header: spec.HeaderName(), Env: spec.Env, EndpointEnv: spec.EndpointEnv}
		}
		if doc.Spec.Azure != nil {
			info.AzureAuthorityHost = doc.Spec.Azure.Authority().String()
		}
		if doc.Spec.AWS != nil {
			info.AwsRoleArn = doc.Spec.AWS.RoleARN
		}
		reply.Credentials = append(reply.Credentials, info)
	}
	return reply, nil
}
