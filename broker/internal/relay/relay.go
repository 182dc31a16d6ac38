// Package relay makes one HTTP request with a secret that the caller must not see.
package relay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/providers"
)

const maxReply = 1 << 30

var (
	errLargeReply = limitError(fmt.Sprintf("the reply is over the limit of %d GiB", maxReply>>30))
	errUnreadable = limitError(
		"the reply is a range, an upgrade, or in an encoding in which the credential could not be masked")
	errTangled = limitError(
		"the reply has escapes that are too long or too tangled for the credential to be masked")
)

var errExpired = fault.New(fault.UpstreamUnavailable,
	"the server had ended the broker's session, so the request had no effect; try again").Retry(time.Second)

var errNoMask = errors.New("the provider did not say which secrets to mask in the reply, so nothing was sent")

// A limitError has only the broker's own words, and so is fit for the caller to read.
type limitError string

func (e limitError) Error() string { return string(e) }

// A Request is what a caller sends besides its method and URL.
type Request struct {
	Header http.Header
	// Length is -1 if it is not known. If it is 0, Body is not read.
	Length int64
	Body   io.Reader
	// Placeholder is the one that the request has proved, if any.
	Placeholder placeholder.Placeholder
	// BodySHA256, unless empty, is the hash that the request's signature was verified with. The body must have it.
	BodySHA256 string
	// WholeBody, unless zero, has a body of up to so many bytes read whole. Its memory must have been set aside.
	WholeBody int
}

// A Writer takes a reply: the head, and then the parts of the body, each of at most
// [mask.PartSize] bytes. It must keep no part.
type Writer interface {
	Head(status int, header http.Header) error
	Part([]byte) error
}

// A Result says what came back.
type Result struct {
	Status int
	// RequestID finds the call in the cloud's own logs. It is empty if the reply has none.
	RequestID string
	// Echoed says that the reply held the secret, which was masked.
	Echoed bool
	// Rejected says that the cloud seems not to accept the session any more.
	Rejected bool
	// Expired takes the place of Rejected for a SessionKeeper, whose server has confirmed it. Nothing was written.
	Expired bool
	// Unsent is the request's whole body, if the session had expired and the request can be repeated.
	Unsent io.Reader
}

// An Exchange is a request that its provider has inspected, and that has not been sent.
type Exchange struct {
	// Operation is what the provider made of the request.
	Operation provider.Operation

	relayer   provider.Relayer
	call      provider.Call
	request   Request
	received  []byte // the body as it came, if it was read whole
	limits    limits
	guard     guardedBody
	connected atomic.Bool
	see       func(status int, body []byte) // nil unless BeforeReply was called
}

// Prepare checks the grant's request, and has the provider name its operation. It
// reads the body if the provider asks for that, and sends nothing.
// With an error, the Exchange is good only for its Operation, which names what was refused if that is known.
func Prepare(
	ctx context.Context, relayer provider.Relayer, grant authz.Grant, session *provider.Session, req Request,
) (*Exchange, error) {
	if grant.Purpose() != providers.ForRelaying {
		return &Exchange{}, fault.From(provider.ErrNoGrant)
	}
	_, target := grant.Request()
	if err := check(req, target.Query()); err != nil {
		return &Exchange{}, err
	}
	x := &Exchange{
		relayer: relayer,
		call: provider.Call{
			Grant: grant, Session: session, Placeholder: req.Placeholder,
			Header: requestHeader(req.Header), Received: req.Header,
		},
		request: req, limits: usualLimits,
	}
	if err := x.bufferBody(ctx); err != nil {
		return &Exchange{}, err
	}
	if err := x.checkBodyHash(); err != nil {
		return &Exchange{}, err
	}
	operation, err := relayer.Inspect(&x.call)
	if err != nil {
		return &Exchange{Operation: operation}, err
	}
	if denial := grant.CheckOperation(operation.Name); denial != nil {
		return &Exchange{Operation: operation}, denial
	}
	if operation.Long {
		x.limits = longLimits
	}
	if req.Length > x.limits.request {
		return &Exchange{Operation: operation}, x.limits.badLength()
	}
	x.Operation = operation
	if body := x.call.Body; body != nil {
		x.SetBody(body)
	}
	return x, nil
}

// Send has the provider authorize the request, and sends it once. Its error is a *fault.Error.
func (x *Exchange) Send(ctx context.Context, w Writer) (Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, x.limits.time, x.limits.tooSlow)
	defer cancel()
	streams := x.call.Body == nil && x.request.Length != 0
	if streams && x.hasExpired(ctx) {
		return Result{Expired: true, Unsent: x.request.Body}, errExpired
	}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) },
	})
	out, refusal := x.outgoing(ctx)
	if refusal != nil {
		return Result{}, refusal
	}

	transport := cmp.Or(x.call.Transport, x.call.Session.Transport)
	if transport == nil {
		transport = x.relayer.Transport()
	}
	var result Result
	reply, err := transport.RoundTrip(out)
	if err == nil {
		defer reply.Body.Close()
		result = x.observe(ctx, reply)
		if result.Expired {
			if !streams {
				result.Unsent = bytes.NewReader(x.received)
			}
			return result, errExpired
		}
		result.Echoed, err = x.deliver(reply, w)
		result.Echoed = result.Echoed && !x.call.ExpectsEcho
	}
	if err == nil {
		return result, nil
	}
	if refusal := x.guard.refusal.Load(); refusal != nil {
		return result, refusal
	}
	return result, failure(ctx, err, x.connected.Load(), x.call.Mask)
}

// observe shows the provider the head of a reply, and so learns whether the session is still good.
func (x *Exchange) observe(ctx context.Context, reply *http.Response) Result {
	result := Result{Status: reply.StatusCode}
	result.Rejected = x.relayer.Observe(&x.call, reply.StatusCode, reply.Header)
	result.RequestID = requestID(reply.Header, x.call.Mask)
	if _, keeps := x.relayer.(provider.SessionKeeper); keeps && result.Rejected {
		result.Rejected, result.Expired = false, x.hasExpired(ctx)
	}
	return result
}

// hasExpired reports whether the server of a SessionKeeper says that it no longer knows the session.
func (x *Exchange) hasExpired(ctx context.Context) bool {
	keeper, keeps := x.relayer.(provider.SessionKeeper)
	if !keeps {
		return false
	}
	alive, err := keeper.IsAlive(ctx, x.call.Session)
	return err == nil && !alive
}

// outgoing returns the authorized request.
func (x *Exchange) outgoing(ctx context.Context) (*http.Request, *fault.Error) {
	method, target := x.call.Grant.Request()
	var body io.Reader
	switch {
	case x.request.Length == 0:
	case x.call.Grant.Credential().Spec.Rules == nil && len(x.call.Grant.Profiles()) == 0:
		// Every method is allowed, so _method gets round nothing.
		body = x.limits.onBody(ctx, x.request.Body)
	default:
		x.guard.body = x.limits.onBody(ctx, x.request.Body)
		var refusal *fault.Error
		body, refusal = x.guard.open(method, x.call.Header, x.request.Length)
		if refusal != nil {
			return nil, refusal
		}
		if err := x.guard.err; err != nil && !errors.Is(err, io.EOF) {
			return nil, failure(ctx, err, true, mask.New()) // No secret is in play yet.
		}
	}
	out, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "the URL cannot be sent")
	}
	out.ContentLength = x.request.Length
	out.Header = x.call.Header
	if err := x.relayer.Authorize(&x.call, out); err != nil {
		return nil, fault.From(err)
	}
	if x.call.Mask == nil {
		return nil, fault.From(errNoMask)
	}
	return out, nil
}

// failure tells the caller whether its request may have had an effect. The cause is masked, and only for operators.
func failure(ctx context.Context, err error, connected bool, m *mask.Matcher) *fault.Error {
	if slow, ok := errors.AsType[limitError](context.Cause(ctx)); ok {
		err = slow
	}
	// net/http quotes what it could not parse, which may be an echo.
	detail, _ := m.Mask(err.Error())
	if !connected {
		return fault.New(fault.UpstreamUnavailable,
			"the broker could not connect to the endpoint, and sent nothing; try again").
			Because("%s", detail).Retry(time.Second)
	}
	what := "the exchange broke off"
	if limit, ok := errors.AsType[limitError](err); ok {
		what = limit.Error()
	} else if own, ok := errors.AsType[*fault.Error](err); ok {
		what = own.Message
	}
	return fault.New(fault.RelayFailed, "%s; the request may have had its effect", what).Because("%s", detail)
}
