// Package fault is the broker's error type: a stable reason, a message for the
// caller, and a detail that only operators see.
package fault

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/credbroker/credbroker/internal/placeholder"
)

// Domain is the domain of every google.rpc.ErrorInfo that the broker sends.
const Domain = "credbroker.io"

// A Reason is a stable name for a kind of failure. docs/api.md explains each.
type Reason string

// The reasons.
const (
	InvalidRequest      Reason = "INVALID_REQUEST"
	Unauthenticated     Reason = "UNAUTHENTICATED"
	IssuerUnavailable   Reason = "ISSUER_UNAVAILABLE"
	NotAllowed          Reason = "NOT_ALLOWED"
	EndpointNotPaired   Reason = "ENDPOINT_NOT_PAIRED"
	AmbiguousReference  Reason = "AMBIGUOUS_REFERENCE"
	RequestNotAllowed   Reason = "REQUEST_NOT_ALLOWED"
	RelayOnly           Reason = "RELAY_ONLY"
	SpecRefused         Reason = "SPEC_REFUSED"
	LookupFailed        Reason = "LOOKUP_FAILED"
	TicketExpired       Reason = "TICKET_EXPIRED"
	TicketReplayed      Reason = "TICKET_REPLAYED"
	RelayFailed         Reason = "RELAY_FAILED"
	Suspended           Reason = "SUSPENDED"
	Revoked             Reason = "REVOKED"
	StoreUnavailable    Reason = "STORE_UNAVAILABLE"
	OutcomeUnknown      Reason = "OUTCOME_UNKNOWN"
	RateLimited         Reason = "RATE_LIMITED"
	MessageTooLarge     Reason = "MESSAGE_TOO_LARGE"
	SourceUnavailable   Reason = "SOURCE_UNAVAILABLE"
	UpstreamRefused     Reason = "UPSTREAM_REFUSED"
	UpstreamUnavailable Reason = "UPSTREAM_UNAVAILABLE"
	ClockSkew           Reason = "CLOCK_SKEW"
	AuditUnavailable    Reason = "AUDIT_UNAVAILABLE"
	ShuttingDown        Reason = "SHUTTING_DOWN"
	Canceled            Reason = "CANCELED"
	Internal            Reason = "INTERNAL"
)

// UserData is the Field of a RequestNotAllowed that refuses a launch for its user data, on any cloud.
// The agent tells such a refusal from that of an operation by it.
const UserData = "user_data"

// Denial reports whether the reason is the broker's own "no" to a request, as
// opposed to a failure to serve it.
func (r Reason) Denial() bool {
	switch r {
	case InvalidRequest, Unauthenticated, NotAllowed, EndpointNotPaired, AmbiguousReference,
		RequestNotAllowed, RelayOnly, SpecRefused, TicketExpired, TicketReplayed,
		Suspended, Revoked, RateLimited, MessageTooLarge:
		return true
	default:
		return false
	}
}

// An Error is a refusal or a failure. None of its fields may hold a secret.
type Error struct {
	Reason     Reason
	Message    string        // for the caller
	Field      string        // the field of the request that is at fault, if any
	Detail     string        // for the audit log, Status and Probe
	RetryAfter time.Duration // zero if a retry would not help
}

// New returns an Error with a message for the caller. That may quote a request, so placeholders are removed from it.
func New(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: placeholder.Redact(fmt.Sprintf(format, args...))}
}

// UnknownOutcome is the error of a revoke, suspend or resume that was neither confirmed nor refused.
func UnknownOutcome(why string) *Error {
	return New(OutcomeUnknown, "the order may have taken effect, or may yet: %s; once the database answers, "+
		"'credctl status' lists the suspensions and 'credctl leases' shows what is revoked; "+
		"it is safe to repeat the order", why)
}

// Because returns a copy of e with a detail for operators.
func (e *Error) Because(format string, args ...any) *Error {
	out := *e
	out.Detail = placeholder.Redact(fmt.Sprintf(format, args...))
	return &out
}

// At returns a copy of e about one field. It puts the field's name before the message.
func (e *Error) At(field string) *Error {
	out := *e
	if field != "" {
		out.Field = field
		out.Message = field + " " + e.Message
	}
	return &out
}

// Retry returns a copy of e that advises a retry.
func (e *Error) Retry(after time.Duration) *Error {
	out := *e
	out.RetryAfter = after
	return &out
}

// Error returns the caller's message.
func (e *Error) Error() string { return e.Message }

// Cause returns the detail for operators, or the caller's message if there is no detail.
func (e *Error) Cause() string {
	if e.Detail == "" {
		return e.Message
	}
	return e.Detail
}

// From classifies an error that is not nil. The text of an unexpected error
// becomes the detail, so it does not reach the caller.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return New(Canceled, "the caller stopped waiting")
	}
	return New(Internal, "internal error; the broker's log has the cause").Because("%v", err)
}
