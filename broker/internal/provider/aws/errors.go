package aws

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// maxSkew is how far apart clocks may be before AWS's services refuse signatures.
const maxSkew = 5 * time.Minute

// Callers get none of AWS's text: it names the platform's account and user.
var (
	unavailable = fault.New(fault.UpstreamUnavailable,
		"AWS STS is unreachable, failing or throttling; try again").Retry(time.Second)
	refused = fault.New(fault.UpstreamRefused,
		"AWS STS refused to make a session; an operator can see why with 'credctl probe'")
	skewed = fault.New(fault.ClockSkew,
		"clock skew: the clocks of the broker and AWS STS disagree; an operator must set the broker's")
)

// asterisks matches what is left of a masked secret, which would show its length.
var asterisks = regexp.MustCompile(`\*{2,}`)

var transientCodes = []string{
	"Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException",
	"IDPCommunicationError",
}

// badKey has the codes that refuse the root itself, whatever role it asks for.
var badKey = []string{"InvalidClientTokenId", "SignatureDoesNotMatch", "ExpiredToken"}

// explain turns the SDK's error into ours, with every one of secrets masked.
func (m *minter) explain(err error, secrets ...string) error {
	clean := func(text string) string { return recordable(text, secrets...) }
	if errors.Is(err, outbound.ErrRedirect) {
		return refused.Because("%v; set spec.aws.stsEndpoint to the final URL", outbound.ErrRedirect)
	}
	reply, replied := errors.AsType[*awshttp.ResponseError](err)
	api, understood := errors.AsType[smithy.APIError](err)
	if !replied || reply.HTTPStatusCode() < http.StatusBadRequest {
		return unavailable.Because("%s", clean(err.Error()))
	}
	status, code, message := reply.HTTPStatusCode(), "", ""
	if understood {
		code, message = api.ErrorCode(), api.ErrorMessage()
	}
	said := fmt.Sprintf("STS answered HTTP %d %s: %s (AWS request id %s)", status, clean(code), clean(message),
		clean(reply.ServiceRequestID()))
	if outbound.Transient(status) || slices.Contains(transientCodes, code) {
		return unavailable.Because("%s", said)
	}
	if theirs, err := http.ParseTime(reply.Response.Header.Get("Date")); err == nil {
		if err := checkClock(theirs); err != nil {
			return err
		}
	}
	if code == "RequestExpired" || strings.HasPrefix(message, "Signature expired") ||
		strings.HasPrefix(message, "Signature not yet current") {
		return skewed.Because("clock skew: %s; check NTP", said)
	}
	refusal := m.refusal().Because("%s; %s", said, m.hint(code))
	if slices.Contains(badKey, code) {
		return provider.LoginRefused(refusal)
	}
	return refusal
}

// refusal is what the caller is told when STS refuses.
func (m *minter) refusal() *fault.Error {
	switch m.roleARN {
	case "":
		return fault.New(fault.UpstreamRefused, "AWS STS refused the root")
	case m.doc.Spec.AWS.RoleARN:
		return refused
	}
	// A probe does not try the listed roles, and the caller has named this one itself.
	return fault.New(fault.UpstreamRefused, "AWS STS refused to make a session of %s; an operator must check its "+
		"trust policy and spec.aws.externalID, and finds AWS's answer in the audit log", m.roleARN)
}

// recordable makes AWS's text fit to be recorded.
func recordable(text string, secrets ...string) string {
	values := make([]secret.Value, len(secrets))
	for i, s := range secrets {
		values[i] = secret.New(s)
	}
	if masked, found := mask.New(values...).Mask(text); found {
		text = asterisks.ReplaceAllLiteralString(masked, secret.Mask)
	}
	text, _, _ = strings.Cut(text, "\n") // AWS goes on to quote the request.
	return printable.Clip(text, 500)
}

func checkClock(theirs time.Time) error {
	if skew := time.Until(theirs).Abs(); skew > maxSkew {
		return skewed.Because("clock skew: STS's clock is %v off the broker's; check NTP", skew.Round(10*time.Second))
	}
	return nil
}

func (m *minter) hint(code string) string {
	switch code {
	case "AccessDenied":
		needs := "sts:AssumeRole"
		if m.usesPodIdentity() {
			needs += ", sts:TagSession (since EKS Pod Identity passes its own tags on)"
		} else if m.tags != nil {
			needs += ", sts:TagSession"
		}
		if m.doc.Spec.AWS.SourceIdentity {
			needs += ", sts:SetSourceIdentity"
		}
		return fmt.Sprintf(
			"check that the role exists, that its trust policy and the root's own policy allow %s, and "+
				"spec.aws.externalID", needs)
	case "InvalidClientTokenId", "SignatureDoesNotMatch":
		return "check that the root's key is active, its secret is whole, and the region " + m.stsRegion +
			" is enabled and is STS's own"
	case "ExpiredToken", "ExpiredTokenException":
		return "the root is a session that has expired; renew it"
	case "RegionDisabledException":
		return "activate STS in " + m.stsRegion + " for the account, or set spec.aws.stsRegion"
	case "MalformedPolicyDocument":
		return "correct spec.aws.policy, and check that each of policyARNs exists"
	case "PackedPolicyTooLarge":
		hint := "the session token is over AWS's limit; shorten spec.aws.tags, policy and policyARNs"
		if m.usesPodIdentity() {
			hint += ", or disable the session tags of the EKS Pod Identity association"
		}
		return hint
	case "ValidationError":
		return "check that spec.ttl is within the role's maximum session duration"
	default:
		return "check spec.aws and the root"
	}
}
