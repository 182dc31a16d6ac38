package broker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/relay"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// maxOperationName bounds a name in the audit log, since a provider takes it from the caller's request.
const maxOperationName = 200

// An Exchange is an HTTP request that a caller wants made, and where its reply goes.
type Exchange struct {
	Ref ref.Ref
	// PlaceholderID, unless empty, takes the place of Ref. The request must then carry that placeholder,
	// or be signed with it. BodySHA256 is for checking such a signature.
	PlaceholderID, BodySHA256 string

	Method, URL string
	Header      http.Header
	// Length is -1 if it is not known.
	Length int64
	Body   io.Reader
	Reply  relay.Writer
}

// Relay makes a request with the caller's session, which the caller does not get.
// It verifies any placeholder, gets the session from issue, and has the provider judge the request in Prepare.
// If the request launches a machine, its user data may then be staged.
// One audit line comes first, since the request may have an effect. A second one says what came of it.
func (b *Broker) Relay(ctx context.Context, call *Call, x Exchange) error {
	defer call.forgetRequest()
	line := call.line()
	if slices.Contains(config.Methods(), x.Method) {
		line.Method = x.Method
	}
	var verified placeholder.Placeholder
	if x.PlaceholderID != "" {
		var err error
		x.Ref, verified, err = b.verifyRequest(call, x, &line)
		if err != nil {
			line.Endpoint = endpoint.Redact(x.URL)
			return b.recorder.Outcome(&line, err)
		}
		call.verified = x.Header
	}
	unsent, err := b.relayOnce(ctx, call, x, verified, line)
	if unsent != nil { // The server had ended the shared session. The second try logs in.
		x.Body = unsent
		_, err = b.relayOnce(ctx, call, x, verified, line)
	}
	return err
}

// relayOnce returns the request's body if the request had no effect, and can be repeated with another session.
func (b *Broker) relayOnce(
	ctx context.Context, call *Call, x Exchange, verified placeholder.Placeholder, line audit.Entry,
) (unsent io.Reader, err error) {
	decide := func(p *authz.Policy, c authz.Caller, _ ref.Ref, _ string) authz.Decision {
		return b.decideRelay(p, c, x)
	}
	release, err := b.issue(ctx, call, x.Ref, x.URL, decide, &line)
	if err != nil {
		return nil, b.recorder.Outcome(&line, err)
	}
	e, session := release.entry, release.forRelaying.Session
	var result relay.Result
	done := b.sessions.Use(release.forRelaying)
	defer func() { done(result.Expired) }()

	guarded := &whileAllowed{Exchange: x, broker: b, call: call, grant: release.grant}
	request := relay.Request{
		Header: x.Header, Length: x.Length, Body: guarded, Placeholder: verified, BodySHA256: x.BodySHA256,
	}
	launches := b.staging.Follow(call.loggedIn(), release.grant, x.Reply, &line)
	defer func() { launches.End(err) }()
	request.WholeBody, err = launches.BodyLimit(ctx, x.Length)
	if err != nil {
		return nil, b.recorder.Outcome(&line, err)
	}
	exchange, err := relay.Prepare(ctx, e.Minter.(provider.Relayer), release.grant, session, request)
	line.Operation = printable.Clip(exchange.Operation.Name, maxOperationName)
	if err == nil {
		err = launches.Edit(ctx, exchange)
	}
	if err == nil { // A profile may have changed while the caller held its body back, or its user data was staged.
		guarded.operation = &exchange.Operation
		err = guarded.check()
	}
	if err := b.recorder.Outcome(&line, err); err != nil {
		return nil, err
	}
	if exchange.Operation.Answer != nil {
		return nil, answer(x.Reply, exchange.Operation)
	}

	ctx, stop := guarded.watch(ctx)
	defer stop()
	result, err = exchange.Send(ctx, guarded)
	if result.Rejected {
		b.sessions.Invalidate(e, release.grant, session)
	}
	b.metrics.relayed(e.Doc.Provider(), result, err)
	b.recordReply(line, result, err)
	return result.Unsent, err
}

// recordReply writes the second line of a relayed call. The request has its line already, so nothing is held back.
func (b *Broker) recordReply(line audit.Entry, result relay.Result, err error) {
	line.Action, line.Cache = "RelayReply", ""
	line.Status, line.CloudRequestID = result.Status, result.RequestID
	if result.Echoed {
		line.Detail = fmt.Sprintf("the reply, with status %d, held the credential, which was masked", result.Status)
	}
	b.recorder.SetVerdict(&line, err)
	if err != nil && !result.Echoed {
		b.recorder.Log.WriteOrSum(line)
		return
	}
	_ = b.recorder.Log.Write(line)
}

// answer sends the reply to an operation that the broker serves itself.
func answer(reply relay.Writer, operation provider.Operation) error {
	header := http.Header{"Content-Type": {cmp.Or(operation.AnswerType, "application/json")}}
	if err := reply.Head(http.StatusOK, header); err != nil {
		return err
	}
	return reply.Part(operation.Answer)
}

// Describe says what the session is that Relay uses for a caller.
func (b *Broker) Describe(ctx context.Context, call *Call, r ref.Ref, rawEndpoint string) ([]byte, error) {
	return recorded(b, call, func(line *audit.Entry) ([]byte, error) {
		release, err := b.issue(ctx, call, r, rawEndpoint, (*authz.Policy).DecideDescribe, line)
		if err != nil {
			return nil, err
		}
		return release.description, nil
	})
}
