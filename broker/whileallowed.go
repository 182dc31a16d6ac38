package broker

import (
	"context"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/retry"
)

// relayRecheck is how soon a call that is waiting for the API notices that its right is gone.
const relayRecheck = 250 * time.Millisecond

// whileAllowed ends an exchange, in either direction, once its caller has lost the right to it.
type whileAllowed struct {
	Exchange
	broker *Broker
	call   *Call
	grant  authz.Grant
	// operation is nil until the provider has inspected the request.
	operation *provider.Operation
}

// check returns why the exchange must end, or nil. It decides anew only if something has changed.
func (w *whileAllowed) check() error {
	// A placeholder also ends with its key, which is no part of the documents.
	now := w.broker.documents.Current()
	if now != w.call.state || !w.broker.isAccepted(w.PlaceholderID, w.grant.Credential()) {
		decision := w.broker.decideRelay(now.Policy, w.call.caller, w.Exchange)
		if decision.Denial == nil && w.operation != nil {
			decision.Denial = decision.Grant.CheckOperation(w.operation.Name)
		}
		if decision.Denial != nil {
			return decision.Denial
		}
	}
	if denial := w.broker.revocations.Latest().Check(w.grant); denial != nil {
		return denial
	}
	return nil
}

// watch returns a context that ends with the caller's right, for the times when no bytes flow.
func (w *whileAllowed) watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Most calls are over before the timer fires, and so need no goroutine.
	timer := time.AfterFunc(relayRecheck, func() {
		denial := w.check()
		for denial == nil && retry.Sleep(ctx, relayRecheck) {
			denial = w.check()
		}
		cancel(denial)
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// Read checks last, since a caller can hold its body back.
func (w *whileAllowed) Read(p []byte) (int, error) {
	n, err := w.Body.Read(p)
	if denial := w.check(); denial != nil {
		return 0, denial
	}
	return n, err
}

func (w *whileAllowed) Head(status int, header http.Header) error {
	if err := w.check(); err != nil {
		return err
	}
	return w.Reply.Head(status, header)
}

func (w *whileAllowed) Part(part []byte) error {
	if err := w.check(); err != nil {
		return err
	}
	return w.Reply.Part(part)
}
