package broker

import (
	"context"
	"crypto/rand"
	"net/http"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
)

// A Call is one request on its way through the broker. It must pass
// [Broker.Login] before any other method will serve it.
type Call struct {
	id, action, peer string

	proof  authz.Proof
	caller authz.Caller
	state  *snapshot.State // the documents that the login was checked against
	// verified has the headers of a relayed request that has proved a placeholder. They may name a role to act in.
	verified http.Header
	proved   provider.Verifier
	watches  bool // whether it must hear of a changed root
}

// NewCall starts a call. The action and the peer's address are only recorded.
func NewCall(action, peer string) *Call { return &Call{id: rand.Text(), action: action, peer: peer} }

// ID finds the call in the audit log.
func (c *Call) ID() string { return c.id }

// Caller returns who is calling.
func (c *Call) Caller() authz.Caller { return c.caller }

// forgetRequest drops a relayed request's headers, since a server may keep the Call long after it was served.
func (c *Call) forgetRequest() { c.verified, c.proved = nil, provider.Verifier{} }

func (c *Call) line() audit.Entry {
	pod, node := c.caller.Pod()
	return audit.Entry{
		RequestID: c.id, Action: c.action, Peer: c.peer,
		Issuer: c.caller.Issuer(), Caller: c.caller.Subject(), Pod: pod, Node: node,
		UnlistedAgent: c.isUnlistedAgent(),
	}
}

func (c *Call) isUnlistedAgent() bool {
	return c.action == "WatchHosts" && c.caller.Subject() != "" && !c.caller.Listed()
}

// loggedIn returns the call as the packages under internal take it.
func (c *Call) loggedIn() snapshot.Call {
	return snapshot.Call{State: c.state, Caller: c.caller, Line: c.line()}
}

// Login authenticates a call, and records a failure.
func (b *Broker) Login(ctx context.Context, call *Call, proof authz.Proof) error {
	call.proof = proof
	if err := b.login(ctx, call); err != nil {
		return b.Refuse(call, err)
	}
	return nil
}

func (b *Broker) login(ctx context.Context, call *Call) error {
	s := b.documents.Current()
	caller, err := s.Policy.Authenticate(ctx, call.proof)
	if err == nil {
		call.caller, call.state = caller, s
	}
	return err
}

// Refuse records that a call was turned away before any decision, and returns
// the error to answer with. A flood of such calls is recorded in sum.
func (b *Broker) Refuse(call *Call, err error) error {
	err = explainToUnlistedAgent(call, err)
	b.recorder.Refusal(call.line(), err)
	return err
}

// recorded runs serve, and lets its result out only once its audit line is written.
func recorded[T any](b *Broker, call *Call, serve func(line *audit.Entry) (T, error)) (T, error) {
	return record.Do(b.recorder, call.line(), serve)
}
