package aws

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
)

var (
	accessKeyID     = root.Field{Name: "ACCESS_KEY_ID"}
	secretAccessKey = root.Field{Name: "SECRET_ACCESS_KEY"}
	sessionToken    = root.Field{Name: "SESSION_TOKEN", Optional: true}
)

var roleIDForm = regexp.MustCompile(`^\w{1,64}$`)

var fields = root.Declared("aws", accessKeyID, secretAccessKey, sessionToken)

func (*minter) Fields() []root.Field { return fields }

func (m *minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	keys, err := m.keys(ctx, r)
	if err != nil {
		return nil, err
	}
	ttl := m.doc.TTL
	var warnings []string
	if keys.SessionToken != "" && ttl > maxChainedTTL {
		ttl = maxChainedTTL
		warnings = append(warnings,
			"sessions last one hour, not spec.ttl: AWS allows no more when the root is itself a role session")
	}
	spec := m.doc.Spec.AWS
	name := sessionName(grant)
	in := &sts.AssumeRoleInput{
		RoleArn: &m.roleARN, RoleSessionName: &name, DurationSeconds: new(int32(ttl / time.Second)),
		Policy: new(m.policy()), PolicyArns: m.policyARNs, Tags: m.tags,
	}
	if spec.ExternalID != "" {
		in.ExternalId = &spec.ExternalID
	}
	if spec.SourceIdentity {
		in.SourceIdentity = &name
	}
	out, err := m.sts(credentials.StaticCredentialsProvider{Value: keys}).AssumeRole(ctx, in)
	if err != nil {
		return nil, m.explain(err, keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken)
	}
	session, err := m.session(out, keys, ttl)
	if err != nil {
		return nil, err
	}
	session.TokenPercent = tokenPercent(out)
	if session.TokenPercent >= nearlyFull {
		warnings = append(warnings, "the session token is nearly full, and AWS refuses a session that does not fit; "+
			"shorten spec.aws.tags, policy or policyARNs")
	}
	session.Name, session.Warning = name, strings.Join(warnings, "; ")
	session.State = &signingKey{id: session.KeyID, secret: session.AWS.SecretAccessKey, token: session.AWS.SessionToken}
	return session, nil
}

// An ownRole is a Credential with a roleARN. Its sessions may leave the broker, so a revoke must deny them at AWS.
type ownRole struct {
	*minter
	role        awsname.ARN
	iamEndpoint *string
}

// Mint adds the name by which a deny policy picks the session out.
func (m ownRole) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	session, err := m.minter.Mint(ctx, grant, r)
	if err != nil {
		return nil, err
	}
	session.Principal = "*:" + session.Name
	if roleID, ok := strings.CutSuffix(session.AWS.UserID, ":"+session.Name); ok && roleIDForm.MatchString(roleID) {
		session.Principal = session.AWS.UserID
	}
	return session, nil
}

func (m *minter) keys(ctx context.Context, r root.Root) (sdk.Credentials, error) {
	if m.doc.Spec.From.Ambient != nil {
		return m.ambient.keys(ctx, m)
	}
	return sdk.Credentials{
		AccessKeyID: r.Get(accessKeyID).Reveal(), SecretAccessKey: r.Get(secretAccessKey).Reveal(),
		SessionToken: r.Get(sessionToken).Reveal(),
	}, nil
}

// sts returns a client that reads no variable and no file of the SDK's. The
// broker does the retrying, so that each try counts against the tenant's share.
func (m *minter) sts(keys sdk.CredentialsProvider) *sts.Client {
	return sts.New(sts.Options{
		Region: m.stsRegion, BaseEndpoint: m.stsEndpoint, Credentials: keys,
		HTTPClient: m.client(), Retryer: sdk.NopRetryer{}, AppID: "credbroker",
	})
}

// session checks STS's reply.
func (m *minter) session(
	out *sts.AssumeRoleOutput, keys sdk.Credentials, ttl time.Duration,
) (*provider.Session, error) {
	theirs, ok := middleware.GetServerTime(out.ResultMetadata)
	if !ok {
		theirs = time.Now()
	}
	if err := checkClock(theirs); err != nil {
		return nil, err
	}
	c := out.Credentials
	if c == nil || c.Expiration == nil {
		return nil, unavailable.Because("STS's reply holds no credentials")
	}
	id, key, token := sdk.ToString(c.AccessKeyId), sdk.ToString(c.SecretAccessKey), sdk.ToString(c.SessionToken)
	aws := &provider.AWS{SecretAccessKey: secret.New(key), SessionToken: secret.New(token), Regions: m.regions()}
	if user := out.AssumedRoleUser; user != nil {
		aws.ARN, aws.UserID = sdk.ToString(user.Arn), sdk.ToString(user.AssumedRoleId)
	}
	parts := []string{id, key, token, aws.ARN, aws.UserID}
	rootSecrets := []secret.Value{secret.New(keys.SecretAccessKey), secret.New(keys.SessionToken)}
	s := &provider.Session{
		KeyID: id, MintedBefore: theirs.Truncate(time.Second).Add(time.Second),
		Expires: *c.Expiration, AWS: aws,
	}
	switch now := time.Now(); {
	case id == "" || key == "" || token == "" || !printable.Is(strings.Join(parts, " ")):
		return nil, unavailable.Because(
			"STS's reply lacks a field of the credentials, or has a control character in one")
	case id == keys.AccessKeyID || mask.Reveals(parts, rootSecrets...):
		return nil, refused.Because("STS's reply holds the root itself; check spec.aws.stsEndpoint")
	case !c.Expiration.After(now):
		return nil, skewed.Because(
			"clock skew: STS returned a session that has expired by the broker's clock; check NTP")
	case c.Expiration.After(now.Add(ttl + time.Second)):
		// STS's clock is ahead, and the session will end sooner by ours.
		s.Expires = now.Add(ttl).Truncate(time.Second)
	}
	return s, nil
}

func (m *minter) regions() (regions []string) {
	for _, url := range m.doc.Endpoints {
		regions = append(regions, cmp.Or(awsname.ParseHost(url.Host()).Region, m.homeRegion))
	}
	return regions
}

// hashTail is the length of the dash and the hash that end a session's name.
const hashTail = 17

// sessionName returns TENANT@SUBJECT-HASH in 64 characters. The hash keeps
// callers and Credentials apart where shortening makes the rest equal.
func sessionName(grant authz.Grant) string {
	caller, doc := grant.Caller(), grant.Credential()
	hash := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", caller.Issuer(), caller.Subject(), doc.Name))
	subject := strings.TrimPrefix(caller.Subject(), "system:serviceaccount:")
	if _, rest, ok := strings.Cut(subject, "://"); ok {
		subject = rest
	}
	subject = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '-' || r == '_' || r == '@' {
			return r
		}
		return '.'
	}, subject)
	const room = 64 - len("@") - hashTail
	tenant := doc.Tenant[:min(len(doc.Tenant), max(room-len(subject), 24))]
	subject = subject[max(0, len(tenant)+len(subject)-room):]
	return fmt.Sprintf("%s@%s-%x", tenant, subject, hash[:8])
}
