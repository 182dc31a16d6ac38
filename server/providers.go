package server

import (
	"slices"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// providerMessages fills in the fields that the API has for one provider.
type providerMessages struct {
	// setSession is for a provider whose sessions are handed out. A test holds that to the table of providers.
	setSession func(*pb.Credential, broker.Release)
	// setInfo is optional.
	setInfo func(*pb.CredentialInfo, *config.CredentialSpec)
}

// messages is keyed by the provider's field in a Credential. A provider that is only relayed needs no entry.
var messages = map[string]providerMessages{
	"aws":       {setAWSSession, setAWSInfo},
	"openstack": {setOpenStackSession, setOpenStackInfo},
	"azure":     {setAzureSession, setAzureInfo},
	"gcp":       {setSession: setGCPSession},
	"http":      {setInfo: setHTTPInfo},
}

func setAWSSession(c *pb.Credential, r broker.Release) {
	c.Value = &pb.Credential_Aws{Aws: &pb.AwsCredential{
		AccessKeyId:     r.KeyID,
		SecretAccessKey: r.AWS.SecretAccessKey.Reveal(),
		SessionToken:    r.AWS.SessionToken.Reveal(),
		Region:          r.AWS.Regions[slices.Index(r.Credential.Endpoints, r.Endpoint)],
		AssumedRoleArn:  r.AWS.ARN,
		AssumedRoleId:   r.AWS.UserID,
		RoleArn:         r.Credential.Spec.AWS.RoleARN,
	}}
}

func setAWSInfo(info *pb.CredentialInfo, spec *config.CredentialSpec) {
	info.AwsRoleArn = spec.AWS.RoleARN
}

func setOpenStackSession(c *pb.Credential, r broker.Release) {
	session := &pb.OpenStackCredential{
		Token:           r.OpenStack.Token.Reveal(),
		AuthUrl:         r.Credential.Spec.OpenStack.Keystone().String(),
		ProjectId:       r.OpenStack.ProjectID,
		UserId:          r.OpenStack.UserID,
		PairedEndpoints: endpoints(r.Credential),
	}
	for _, e := range r.OpenStack.Catalog {
		session.Catalog = append(session.Catalog, &pb.CatalogEndpoint{
			Type: e.Type, Name: e.Name, Interface: e.Interface, Region: e.Region, Url: e.URL,
		})
	}
	c.Value = &pb.Credential_Openstack{Openstack: session}
}

func setOpenStackInfo(info *pb.CredentialInfo, spec *config.CredentialSpec) {
	info.OpenstackAuthUrl = spec.OpenStack.Keystone().String()
}

func setAzureSession(c *pb.Credential, r broker.Release) {
	c.Value = &pb.Credential_Azure{Azure: &pb.AzureCredential{
		AccessToken:    r.Azure.Token.Reveal(),
		TenantId:       r.Azure.TenantID,
		ClientId:       r.Azure.ClientID,
		SubscriptionId: r.Azure.SubscriptionID,
	}}
}

func setAzureInfo(info *pb.CredentialInfo, spec *config.CredentialSpec) {
	info.AzureAuthorityHost = spec.Azure.Authority().String()
	info.AzureAudience = spec.Azure.Audience
}

func setGCPSession(c *pb.Credential, r broker.Release) {
	c.Value = &pb.Credential_Gcp{Gcp: &pb.GcpCredential{
		AccessToken:    r.GCP.Token.Reveal(),
		ServiceAccount: r.GCP.ServiceAccount,
		ProjectId:      r.GCP.ProjectID,
		Scopes:         r.Credential.Spec.GCP.Scopes,
	}}
}

func setHTTPInfo(info *pb.CredentialInfo, spec *config.CredentialSpec) {
	info.Http = &pb.HttpTokenInfo{Header: spec.HTTP.HeaderName(), Env: spec.HTTP.Env, EndpointEnv: spec.HTTP.EndpointEnv}
}
