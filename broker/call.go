package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

var auditDown = fault.New(fault.AuditUnavailable, "the broker cannot write its audit log, and serves nothing until it can").Retry(time.Second)

// A Call is one request on its way through the broker. It must pass
// [Broker.Login] before any other method will serve it.
type Call struct {
	id, action, peer string

	proof  authz.Proof
	caller authz.Caller
	state  *state // the documents that the login was checked against
}

// NewCall starts a call. The action and the peer's address are only recorded.
func NewCall(action, peer string) *Call { return &Call{id: rand.Text(), action: action, peer: peer} }

// ID finds the call in the audit log.
func (c *Call) ID() string { return c.id }

// Caller returns who is calling.
func (c *Call) Caller() authz.Caller { return c.caller }

func (c *Call) line() audit.Entry {
	pod, node := c.caller.Pod()
	return audit.Entry{RequestID: c.id, Action: c.action, Peer: c.peer, Issuer: c.caller.Issuer(), Caller: c.caller.Subject(), Pod: pod, Node: node}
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
	s := b.state.Load()
	caller, err := s.policy.Authenticate(ctx, call.proof)
	if err == nil {
		call.caller, call.state = caller, s
	}
	return err
}

// Refuse records that a call was turned away before any decision, and returns
// err. A flood of such calls is recorded in sum.
func (b *Broker) Refuse(call *Call, err error) error {
	line := call.line()
	b.judge(&line, err)
	_ = b.audit.WriteOrSum(line) // A refusal stands either way, and the log counts its gaps.
	b.metrics.decided(&line)
	return err
}

// recorded runs serve, and lets its result out only once its audit line is written.
func recorded[T any](b *Broker, call *Call, serve func(line *audit.Entry) (T, error)) (T, error) {
	line := call.line()
	result, err := serve(&line)
	if err := b.record(&line, err); err != nil {
		var nothing T
		return nothing, err
	}
	return result, nil
}

// record writes the line of an outcome. Only if it returns nil may anything be released.
func (b *Broker) record(line *audit.Entry, outcome error) error {
	b.judge(line, outcome)
	write := b.audit.Write
	if line.Verdict != audit.Allow && line.RequestID != "" { // A caller can repeat a failure at will.
		write = b.audit.WriteOrSum
	}
	err := write(*line)
	// A denial stands whether or not it is written: told to retry, an agent would keep its credential.
	if err != nil && line.Verdict != audit.Deny {
		outcome = auditDown
		b.judge(line, outcome)
	}
	b.metrics.decided(line)
	return outcome
}

func (b *Broker) judge(line *audit.Entry, err error) {
	if err == nil {
		line.Verdict = cmp.Or(line.Verdict, audit.Allow)
		return
	}
	failure := fault.From(err)
	line.Verdict, line.Reason, line.Detail = audit.Error, string(failure.Reason), failure.Cause()
	if failure.Reason.Denial() {
		line.Verdict = audit.Deny
	} else if failure.Reason == fault.Internal {
		b.logger.Error("internal error", "request_id", line.RequestID, "error", failure.Cause())
	}
}
