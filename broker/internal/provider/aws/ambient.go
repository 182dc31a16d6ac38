package aws

import (
	"context"
	"strings"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// ambientMargin is the life that the broker's own session must have left.
const ambientMargin = 5 * time.Minute

var noIdentity = fault.New(fault.SourceUnavailable,
	"the broker has no AWS identity of its own; an operator can see why with 'credctl probe'")

// ambient finds the identity that the operator gave the broker: keys in its
// environment, IRSA, or pod identity. Unlike the SDK's chain it never asks the
// instance metadata service, whose role belongs to the node.
type ambient struct {
	getenv func(string) string
	dial   outbound.DialFunc
	held   sync.Map // from STS's region and endpoint to sdk.Credentials
}

func (a *ambient) keys(ctx context.Context, m *minter) (keys sdk.Credentials, err error) {
	if id, key := a.key("AWS_ACCESS_KEY_ID"), a.key("AWS_SECRET_ACCESS_KEY"); id != "" && key != "" {
		return sdk.Credentials{AccessKeyID: id, SecretAccessKey: key, SessionToken: a.key("AWS_SESSION_TOKEN")}, nil
	}
	target := [2]string{m.stsRegion, sdk.ToString(m.stsEndpoint)}
	held, _ := a.held.Load(target)
	if keys, ok := held.(sdk.Credentials); ok && time.Until(keys.Expires) > ambientMargin {
		return keys, nil
	}
	switch {
	case a.getenv("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		keys, err = a.webIdentity(ctx, m)
	case a.getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		keys, err = a.container(ctx)
	default:
		err = noIdentity.Because(
			"give the broker's pod IRSA or a pod identity, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; " +
				"a node's role is never used")
	}
	if err == nil {
		a.held.Store(target, keys)
	}
	return keys, err
}

// usesPodIdentity follows the order of ambient.keys.
func (m *minter) usesPodIdentity() bool {
	a := m.ambient
	hasKeys := a.key("AWS_ACCESS_KEY_ID") != "" && a.key("AWS_SECRET_ACCESS_KEY") != ""
	return m.doc.Spec.From.Ambient != nil && !hasKeys && a.getenv("AWS_WEB_IDENTITY_TOKEN_FILE") == "" &&
		a.getenv("AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
}

func (a *ambient) key(name string) string {
	value, _ := textfile.Key(a.getenv(name))
	return value.Reveal()
}

func (a *ambient) webIdentity(ctx context.Context, m *minter) (sdk.Credentials, error) {
	token, err := textfile.ReadKey(a.getenv("AWS_WEB_IDENTITY_TOKEN_FILE"))
	if err != nil {
		return sdk.Credentials{}, noIdentity.Because("AWS_WEB_IDENTITY_TOKEN_FILE: %v", err)
	}
	if a.key("AWS_ROLE_ARN") == "" {
		return sdk.Credentials{}, noIdentity.Because("AWS_WEB_IDENTITY_TOKEN_FILE is set; set AWS_ROLE_ARN too")
	}
	out, err := m.sts(nil).AssumeRoleWithWebIdentity(ctx, &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: new(a.key("AWS_ROLE_ARN")), RoleSessionName: new("credbroker"), WebIdentityToken: new(token.Reveal()),
	})
	if err != nil {
		failure := fault.From(m.explain(err, token.Reveal()))
		return sdk.Credentials{}, failure.Because("the broker's own web identity: %s", failure.Detail)
	}
	c := out.Credentials
	if c == nil {
		return sdk.Credentials{}, unavailable.Because(
			"STS's reply to the broker's own web identity holds no credentials")
	}
	return sdk.Credentials{
		AccessKeyID: sdk.ToString(c.AccessKeyId), SecretAccessKey: sdk.ToString(c.SecretAccessKey),
		SessionToken: sdk.ToString(c.SessionToken), Expires: sdk.ToTime(c.Expiration),
	}, nil
}

func (a *ambient) container(ctx context.Context) (sdk.Credentials, error) {
	uri := a.key("AWS_CONTAINER_CREDENTIALS_FULL_URI")
	if !isContainerURI(uri) {
		return sdk.Credentials{}, noIdentity.Because(
			"AWS_CONTAINER_CREDENTIALS_FULL_URI must be https, loopback, or the EKS pod identity agent")
	}
	token := secret.New(a.key("AWS_CONTAINER_AUTHORIZATION_TOKEN"))
	if path := a.getenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"); path != "" {
		var err error
		token, err = textfile.ReadKey(path)
		if err != nil {
			return sdk.Credentials{}, noIdentity.Because("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: %v", err)
		}
	}
	client := outbound.Direct(a.dial)
	defer client.CloseIdleConnections()
	keys, err := endpointcreds.New(uri, func(o *endpointcreds.Options) {
		o.HTTPClient, o.Retryer, o.AuthorizationToken = client, sdk.NopRetryer{}, token.Reveal()
	}).Retrieve(ctx)
	if err != nil {
		// The SDK's error can quote the reply, which may hold the keys.
		return sdk.Credentials{}, unavailable.Because(
			"AWS_CONTAINER_CREDENTIALS_FULL_URI gave no credentials; check the pod identity agent and its association")
	}
	return keys, nil
}

func isContainerURI(uri string) bool {
	if _, err := endpoint.Parse(uri); err == nil {
		return true
	}
	return strings.HasPrefix(uri, "http://169.254.170.23/") || strings.HasPrefix(uri, "http://[fd00:ec2::23]/")
}
