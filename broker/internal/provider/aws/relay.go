package aws

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/aws/actions"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/fault"
)

var _ interface {
	provider.Relayer
	provider.BodyReader
} = (*minter)(nil)

// rejectedKey has the error types with which JSON APIs refuse a key. Most of them come with status 400.
var rejectedKey = []string{
	"ExpiredToken", "ExpiredTokenException", "InvalidClientTokenId", "UnrecognizedClientException",
}

// A scope is what a call is signed for, and whether it may be sent again.
type scope struct {
	service, region string
	onlyReads       bool
}

func (m *minter) Transport() http.RoundTripper { return m.transport() }

func (m *minter) BodyLimit(call *provider.Call) int {
	return m.guard.BodyLimit(requestOf(call, signatureIn(call.Received)))
}

func requestOf(call *provider.Call, signature sigv4.Signature) actions.Request {
	method, target := call.Grant.Request()
	return actions.Request{
		Method: method, Target: target, Header: call.Header, Body: call.Body, SignedService: signature.Service,
	}
}

// signatureIn returns the zero Signature for a request that is not signed.
func signatureIn(header http.Header) sigv4.Signature {
	signature, _ := sigv4.Parse(&http.Request{Header: header})
	return signature
}

// Inspect has the guard judge a call, and answers AssumeRole itself.
func (m *minter) Inspect(call *provider.Call) (provider.Operation, error) {
	if err := checkSignable(call); err != nil {
		return provider.Operation{}, err
	}
	signature := signatureIn(call.Received)
	if !call.Placeholder.IsZero() && !signature.IsCurrent() {
		return provider.Operation{}, fault.New(fault.ClockSkew,
			"the request was signed over 15 minutes away from the broker's time; check the clocks of both")
	}
	request := requestOf(call, signature)
	request.Profile = m.profileOf(call)
	judged, err := m.guard.Check(request)
	operation := provider.Operation{Name: judged.Name}
	switch {
	case err != nil:
		return operation, err
	case request.SignedService != "" && request.SignedService != judged.Service:
		// The service decides which parts of a request its signature covers.
		return operation, fault.New(fault.InvalidRequest, "the request is signed for another service than its host's")
	case judged.Name == actions.AssumeRole:
		return m.answerAssumeRole(call, judged.Params)
	}
	region := judged.Region
	if region == "" {
		region, err = m.regionWithoutName(call, signature)
	}
	call.Body = judged.Body
	call.State = scope{judged.Service, region, judged.OnlyReads}
	return operation, err
}

// checkSignable refuses a request that would not mean the same once the broker has signed it.
func checkSignable(call *provider.Call) error {
	_, target := call.Grant.Request()
	query, err := url.ParseQuery(target.Query())
	switch {
	case err != nil:
		return fault.New(fault.InvalidRequest, "the query has a semicolon or a broken escape; escape it")
	case sigv4.QueryCredentials(query) != nil:
		return fault.New(fault.InvalidRequest, "%v", sigv4.ErrPresigned)
	case sigv4.SignsChunks(call.Header):
		return fault.New(fault.InvalidRequest, "%v", sigv4.ErrSignedChunks)
	}
	for name := range call.Received {
		// A client that asked for a part of an object would take the whole for that part.
		matters := name == "Range" || strings.HasPrefix(name, "X-Amz-")
		if matters && call.Header[name] == nil {
			return fault.New(fault.InvalidRequest,
				"the broker relays no range, and no X-Amz- header whose name has a dot or an underscore; leave it out")
		}
	}
	return nil
}

// regionWithoutName returns the region to sign for at a host whose name has none.
// A proxy or an emulator goes by the signature's region, so the caller's is kept or refused, but never changed.
func (m *minter) regionWithoutName(call *provider.Call, signature sigv4.Signature) (string, error) {
	if region := awsname.ParseHost(call.Grant.Endpoint().Host()).SigningRegion(); region != "" {
		return region, nil
	}
	signed := signature.Region
	switch {
	case signed == "":
		return m.homeRegion, nil
	case slices.Contains(m.reach.regions, signed), len(m.reach.regions) == 0 && awsname.IsRegion(signed):
		return signed, nil
	case isGlobal(signature.Service) && signed == awsname.GlobalRegion(signature.Service, m.homeRegion):
		return signed, nil
	}
	return "", fault.New(fault.RequestNotAllowed,
		"the request is signed for a region that Credential %q does not have; add it to spec.aws.regions", m.doc.Name)
}

// isGlobal reports whether SDKs sign a service's calls for the partition's global region, whatever their own is.
func isGlobal(service string) bool {
	return service == "iam" || service == "route53" || service == "sts"
}

// Authorize signs the request with the session's key.
func (*minter) Authorize(call *provider.Call, out *http.Request) error {
	key, signedFor := keyOf(call.Session), call.State.(scope)
	payloadHash := sigv4.StatedHash(signedFor.service, out.Header)
	switch {
	case payloadHash != "":
	case call.Body == nil && out.ContentLength != 0: // Only an upload to S3 streams.
		payloadHash = sigv4.UnsignedPayload
	default:
		payloadHash = sigv4.Hash(call.Body)
	}
	if signedFor.service == "s3" || out.Header[sigv4.PayloadHeader] != nil {
		out.Header.Set(sigv4.PayloadHeader, payloadHash)
	}
	out.Header.Del(sigv4.TokenHeader)
	// S3 reads a + as a space, and checks the signature against a path in which all else is escaped too.
	out.URL.RawPath = httpbinding.EscapePath(out.URL.Path, false)

	call.Mask = key.mask()
	if err := sigv4.Sign(out, key.reveal(), payloadHash, signedFor.service, signedFor.region, time.Now()); err != nil {
		return err
	}
	if signedFor.onlyReads {
		allowRepeat(out, call.Body)
	} else {
		forbidRepeat(out)
	}
	return nil
}

// Observe goes by the status where the error's code is only in the body, as with EC2.
func (m *minter) Observe(call *provider.Call, status int, header http.Header) (rejected bool) {
	if status != http.StatusBadRequest && status != http.StatusUnauthorized && status != http.StatusForbidden {
		return false
	}
	call.Mask = keyOf(call.Session).maskForRefusal(signatureIn(call.Header).MAC)

	errorType, _, _ := strings.Cut(header.Get("X-Amzn-Errortype"), ":")
	switch {
	case m.roleARN == "": // Another mint would give the same key.
		return false
	case errorType != "":
		return slices.Contains(rejectedKey, errorType)
	}
	return status != http.StatusBadRequest
}
