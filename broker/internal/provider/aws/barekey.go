package aws

import (
	"context"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

// A bareKey is a Credential with no roleARN. Its session is the root itself, and is only ever relayed with.
type bareKey struct{ *minter }

var _ provider.Prober = bareKey{}

// bareKey refuses the fields that would have no effect with no role of the Credential's own.
func (c checker) bareKey() {
	spec := c.doc.Spec.AWS
	if c.doc.Spec.From.Ambient != nil {
		c.errorf("roleARN", "is required with an ambient source, or callers would act as the broker itself")
	}
	for _, f := range []struct {
		name string
		set  bool
		// ofSessions says that the field applies to a listed role, and confines that it limits what a caller can do.
		ofSessions, confines bool
	}{
		{name: "externalID", set: spec.ExternalID != "", ofSessions: true},
		{name: "sourceIdentity", set: spec.SourceIdentity, ofSessions: true},
		{name: "tags", set: len(spec.Tags) > 0, ofSessions: true},
		{name: "policy", set: spec.Policy != nil, ofSessions: true, confines: true},
		{name: "policyARNs", set: len(spec.PolicyARNs) > 0, ofSessions: true, confines: true},
		{name: "sourceIPs", set: spec.SourceIPs != nil, ofSessions: true, confines: true},
		{name: "sourceVPCEndpoints", set: spec.SourceVPCEndpoints != nil, ofSessions: true, confines: true},
		{name: "revokerRoleARN", set: spec.RevokerRoleARN != ""},
		{name: "iamEndpoint", set: spec.IAMEndpoint != ""},
	} {
		switch {
		case !f.set:
		case !f.ofSessions || !hasRole(spec):
			c.errorf(f.name, "applies only to the sessions of a role; set roleARN, or remove the field")
		case f.confines:
			c.report.Warnf(c.doc.Origin, "spec.aws."+f.name,
				"binds only the sessions of assumeRoles, not the calls that the root signs; set roleARN to bind all")
		}
	}
	if !hasRole(spec) { // The relay enforces these fields. With a role, writing the session policy has checked them.
		c.confinePassRole(awsname.ARN{})
		c.confineMetadata(awsname.ARN{})
	}
}

// Mint makes no call. The session has no AWS part, which is all that handing out and boot data can read.
func (m bareKey) Mint(_ context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	key := &signingKey{id: r.Get(accessKeyID).Reveal(), secret: r.Get(secretAccessKey), token: r.Get(sessionToken)}
	return &provider.Session{KeyID: key.id, Expires: time.Now().Add(m.doc.TTL), State: key}, nil
}

func (bareKey) ProbeMethod() string { return http.MethodPost }

func (m bareKey) ProbeURL() string {
	if m.stsEndpoint != nil {
		return *m.stsEndpoint
	}
	return awsname.Variant{}.STS(m.stsRegion)
}

// Probe calls GetCallerIdentity, which every key may.
func (m bareKey) Probe(ctx context.Context, s *provider.Session) error {
	keys := keyOf(s).reveal()
	_, err := m.sts(credentials.StaticCredentialsProvider{Value: keys}).GetCallerIdentity(ctx, nil)
	if err != nil {
		return m.explain(err, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken)
	}
	return nil
}
