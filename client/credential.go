package client

import (
	"time"

	"github.com/credbroker/credbroker/internal/secret"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A Secret prints as a mask under fmt, slog and JSON. Its Reveal method returns the text.
type Secret = secret.Value

// A Credential is short-lived, and safe to log.
type Credential struct {
	// Name and Tenant are those of the operator's Credential document.
	Name, Tenant string
	// Endpoint is the entry of the allowlist that matched. Call this URL.
	Endpoint  string
	ExpiresAt time.Time
	// RenewAt is when to ask again. It lies in the past while the cloud is failing.
	RenewAt time.Time
	// RequestID finds the decision in the broker's audit log.
	RequestID string
	// LeaseID finds the session with 'credctl leases'.
	LeaseID string

	// One of these is set.
	AWS       *AWSSession
	OpenStack *OpenStackSession
	Azure     *AzureToken
	GCP       *GCPToken
}

// SDKExpiry returns the expiry to tell an SDK now. It is at most 22 minutes from now. SDKs refresh
// in the last 15 minutes, so they soon ask again and find any replacement. An AccessDenied
// from the cloud would not make them ask again.
func (c *Credential) SDKExpiry() time.Time {
	if soon := time.Now().Add(22 * time.Minute).UTC().Truncate(time.Second); soon.Before(c.ExpiresAt) {
		return soon
	}
	return c.ExpiresAt
}

// Valid reports whether the credential has enough life left for a call to the cloud.
func (c *Credential) Valid() bool { return c != nil && time.Until(c.ExpiresAt) > 10*time.Second }

// An AWSSession is what STS granted.
type AWSSession struct {
	AccessKeyID                   string
	SecretAccessKey, SessionToken Secret
	// Region is the endpoint's, or the Credential's first if the endpoint names none.
	Region  string
	RoleARN string
	// AssumedRoleARN and AssumedRoleID name the session as CloudTrail does.
	AssumedRoleARN, AssumedRoleID string
}

// An OpenStackSession is a Keystone token that cannot be exchanged for another.
type OpenStackSession struct {
	Token                      Secret
	AuthURL, ProjectID, UserID string
	// Catalog is the part of Keystone's that is paired.
	Catalog []CatalogEndpoint
	// PairedEndpoints are the only URLs that the token may be sent to or under.
	PairedEndpoints []string
}

// An AzureToken is for the resource that the Credential's Endpoint names.
type AzureToken struct {
	AccessToken                        Secret
	TenantID, ClientID, SubscriptionID string
}

// A GCPToken is a Google Cloud access token.
type GCPToken struct {
	AccessToken               Secret
	ServiceAccount, ProjectID string
	Scopes                    []string
}

// A CatalogEndpoint is one URL of one OpenStack service.
type CatalogEndpoint struct{ Type, Name, Interface, Region, URL string }

func newCredential(m *pb.Credential, requestID string) *Credential {
	c := &Credential{
		Name: m.GetName(), Tenant: m.GetTenant(), Endpoint: m.GetEndpoint(),
		ExpiresAt: m.GetExpiresAt().AsTime(), RenewAt: m.GetRenewAt().AsTime(),
		RequestID: requestID, LeaseID: m.GetLeaseId(),
	}
	if aws := m.GetAws(); aws != nil {
		c.AWS = &AWSSession{
			AccessKeyID:     aws.GetAccessKeyId(),
			SecretAccessKey: secret.New(aws.GetSecretAccessKey()),
			SessionToken:    secret.New(aws.GetSessionToken()),
			Region:          aws.GetRegion(),
			RoleARN:         aws.GetRoleArn(),
			AssumedRoleARN:  aws.GetAssumedRoleArn(),
			AssumedRoleID:   aws.GetAssumedRoleId(),
		}
	}
	if t := m.GetAzure(); t != nil {
		c.Azure = &AzureToken{secret.New(t.GetAccessToken()), t.GetTenantId(), t.GetClientId(), t.GetSubscriptionId()}
	}
	if t := m.GetGcp(); t != nil {
		c.GCP = &GCPToken{secret.New(t.GetAccessToken()), t.GetServiceAccount(), t.GetProjectId(), t.GetScopes()}
	}
	if s := m.GetOpenstack(); s != nil {
		c.OpenStack = &OpenStackSession{
			Token:           secret.New(s.GetToken()),
			AuthURL:         s.GetAuthUrl(),
			ProjectID:       s.GetProjectId(),
			UserID:          s.GetUserId(),
			PairedEndpoints: s.GetPairedEndpoints(),
		}
		for _, e := range s.GetCatalog() {
			entry := CatalogEndpoint{e.GetType(), e.GetName(), e.GetInterface(), e.GetRegion(), e.GetUrl()}
			c.OpenStack.Catalog = append(c.OpenStack.Catalog, entry)
		}
	}
	return c
}
