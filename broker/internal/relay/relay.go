// Package relay makes one HTTP request with a secret that the caller must not see.
package relay

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
)

// The limits of one exchange.
const (
	maxRequest = 32 << 20
	maxReply   = 1 << 30
	maxTime    = 2 * time.Minute
)

var (
	errLargeRequest = limitError(fmt.Sprintf("the request is over the limit of %d MiB", maxRequest>>20))
	errLargeReply   = limitError(fmt.Sprintf("the reply is over the limit of %d GiB", maxReply>>30))
	errSlow         = limitError(fmt.Sprintf("the exchange took longer than the limit of %v", maxTime))
	errUnreadable   = limitError("the reply is a range, an upgrade, or in an encoding in which the credential could not be masked")
	errTangled      = limitError("the reply has escapes that are too long or too tangled for the credential to be masked")
)

// A limitError is ours, and so fit for the caller to read.
type limitError string

func (e limitError) Error() string { return string(e) }

// A Request is what a caller sends besides its method and URL.
type Request struct {
	Header http.Header
	// Length is -1 if it is not known. If it is 0, Body is not read.
	Length int64
	Body   io.Reader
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
	// Echoed says that the reply held the secret, which was masked.
	Echoed bool
}

// Do sends the grant's request once. Its error is a *fault.Error.
func Do(ctx context.Context, transport http.RoundTripper, grant authz.Grant, credential *provider.Header, req Request, w Writer) (Result, error) {
	method, target := grant.Request()
	if method == "" {
		return Result{}, fault.From(provider.ErrNoGrant)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxTime, errSlow)
	defer cancel()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	header, guard := requestHeader(req.Header), &guardedBody{body: &limited{ctx, req.Body, maxRequest, errLargeRequest}}
	var body io.Reader
	switch {
	case req.Length == 0:
	case grant.Credential().Spec.Rules == nil: // Every method is allowed, so _method gets round nothing.
		body = guard.body
	default:
		var refusal *fault.Error
		if body, refusal = guard.open(method, header, req.Length); refusal != nil {
			return Result{}, refusal
		}
		if guard.err != nil && !errors.Is(guard.err, io.EOF) {
			return Result{}, failure(ctx, guard.err, true, credential.Matcher())
		}
	}
	out, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return Result{}, fault.New(fault.InvalidRequest, "the URL cannot be sent")
	}
	out.ContentLength, out.Header = req.Length, header
	out.Header.Set(credential.Name, credential.Value.Reveal())

	m := credential.Matcher()
	var result Result
	reply, err := transport.RoundTrip(out)
	if err == nil {
		defer reply.Body.Close()
		result.Status = reply.StatusCode
		if result.Echoed, err = pass(reply, m, w); err == nil {
			return result, nil
		}
	}
	if refusal := guard.refusal.Load(); refusal != nil {
		return result, refusal
	}
	return result, failure(ctx, err, connected.Load(), m)
}

func pass(reply *http.Response, m *mask.Matcher, w Writer) (echoed bool, err error) {
	header, echoed := replyHeader(reply.Header, m)
	m, readable := inCharsetOf(reply.Header, m)
	var body io.Reader = reply.Body
	switch encoding := contentEncoding(reply.Header); {
	case reply.StatusCode == http.StatusPartialContent, reply.StatusCode < http.StatusOK, !readable:
		return echoed, errUnreadable
	case reply.ContentLength > maxReply && reply.Body != http.NoBody:
		return echoed, errLargeReply
	case encoding == "", encoding == "identity", reply.Body == http.NoBody:
	case encoding == "gzip", encoding == "x-gzip": // We did not ask for it, but some servers know no other way.
		header.Del("Content-Length")
		if body, err = gzip.NewReader(body); err != nil {
			return echoed, errUnreadable
		}
	default:
		return echoed, errUnreadable
	}
	if err := w.Head(reply.StatusCode, header); err != nil {
		return echoed, err
	}
	inBody, err := m.Copy(&limited{reply.Request.Context(), body, maxReply, errLargeReply}, w.Part)
	if errors.Is(err, mask.ErrTooComplex) {
		err = errTangled
	}
	return echoed || inBody, err
}

func contentEncoding(header http.Header) string {
	return strings.ToLower(strings.Join(header.Values("Content-Encoding"), ","))
}

func failure(ctx context.Context, err error, connected bool, m *mask.Matcher) *fault.Error {
	if errors.Is(context.Cause(ctx), errSlow) {
		err = errSlow
	}
	// net/http quotes what it could not parse, which may be an echo.
	detail, _ := m.Mask(err.Error())
	if !connected {
		return fault.New(fault.UpstreamUnavailable, "the broker could not connect to the endpoint, and sent nothing; try again").Because("%s", detail).Retry(time.Second)
	}
	what := "the exchange broke off"
	if limit, ok := errors.AsType[limitError](err); ok {
		what = limit.Error()
	} else if own, ok := errors.AsType[*fault.Error](err); ok {
		what = own.Message
	}
	return fault.New(fault.RelayFailed, "%s; the request may have had its effect", what).Because("%s", detail)
}

// limited fails where io.LimitReader would pretend that the body had ended. It also
// fails once the exchange's time is up, since net/http waits for a request's body.
type limited struct {
	ctx context.Context //nolint:containedctx // Read has none.
	io.Reader
	left int64
	err  error
}

func (l *limited) Read(p []byte) (int, error) {
	if err := l.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := l.Reader.Read(p)
	if l.left -= int64(n); l.left < 0 {
		return 0, l.err
	}
	return n, err
}
