// Package refusal turns errors into what the agent tells a controller.
// That ends up in a Machine's events, which the tenant reads.
package refusal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// An Error is a refusal. Each protocol writes it in its own cloud's format.
type Error struct {
	// Status is the HTTP status, by which a controller decides whether to try again.
	Status int
	// Reason is a word such as NOT_ALLOWED. It is a label of the agent's metrics.
	Reason    string
	Message   string
	RequestID string
	// Field is the part of the request that the broker has refused, if it names one.
	Field string
}

func (e Error) Error() string { return e.Message }

// IsTransient reports whether the same request may succeed later.
func (e Error) IsTransient() bool { return e.Status == http.StatusServiceUnavailable }

// NeedsOperator reports whether the cause lasts until the platform's operator acts. It is false for an outage,
// which ends by itself, and for a fault of the request.
func (e Error) NeedsOperator() bool {
	switch fault.Reason(e.Reason) {
	case fault.NotAllowed, fault.EndpointNotPaired, fault.RequestNotAllowed, fault.RelayOnly, fault.Suspended,
		fault.Unauthenticated, fault.SourceUnavailable, fault.UpstreamRefused, fault.ClockSkew:
		return true
	default:
		return false
	}
}

// ErrNoCredentialYet says that the time ran out before the broker gave a credential.
var ErrNoCredentialYet = errors.New("the agent has no valid credential from the broker yet")

// WrongPlaceholder refuses a request that does not prove the placeholder.
var WrongPlaceholder = New(http.StatusForbidden, "WRONG_PLACEHOLDER",
	"the placeholder is missing or wrong; give the controller and the agent the same one")

// New returns a refusal that has no request id yet.
func New(status int, reason fault.Reason, message string) Error {
	return Error{Status: status, Reason: string(reason), Message: message}
}

// Unauthorized is WrongPlaceholder for protocols whose clients expect status 401.
func Unauthorized(message string) Error {
	return Error{Status: http.StatusUnauthorized, Reason: WrongPlaceholder.Reason, Message: message}
}

// Malformed refuses a request that is not of the protocol.
func Malformed(format string, args ...any) Error {
	return New(http.StatusBadRequest, fault.InvalidRequest, fmt.Sprintf(format, args...))
}

// NotAllowed refuses a request for something that the agent does not serve.
func NotAllowed(message string) Error { return New(http.StatusForbidden, fault.NotAllowed, message) }

// Ambiguous refuses a request that two Credentials fit.
func Ambiguous(one, other string) Error {
	return New(http.StatusBadRequest, fault.AmbiguousReference,
		"the Credentials "+one+" and "+other+" both fit; start the agent with --credential NAME")
}

// RateLimited refuses a request that the agent has no room for at present.
func RateLimited(message string) Error {
	return New(http.StatusServiceUnavailable, fault.RateLimited, message)
}

// Unreachable says that the agent could not reach a host on the controller's behalf.
func Unreachable(message string) Error { return New(http.StatusBadGateway, "UNREACHABLE", message) }

// From returns the refusal for any error, whether it is the agent's own or the broker's.
func From(err error) Error {
	if own, ok := errors.AsType[Error](err); ok {
		return own
	}
	failure, ok := errors.AsType[*client.Error](err)
	if !ok || failure.Reason == "" { // gRPC's text would show the tenant the platform's addresses.
		return New(http.StatusServiceUnavailable, "BROKER_UNAVAILABLE",
			"the agent has no valid credential for this request, and the broker has not answered; try again")
	}
	e := Error{Reason: failure.Reason, Message: failure.Message, RequestID: failure.RequestID, Field: failure.Field}
	switch fault.Reason(failure.Reason) {
	case fault.NotAllowed, fault.EndpointNotPaired, fault.RequestNotAllowed, fault.RelayOnly, fault.Suspended:
		e.Status = http.StatusForbidden
		e.Message, _, _ = strings.Cut(e.Message, "; 'credctl") // A tenant has no credctl.
		e.Message += "; ask the platform's operator"
	case fault.InvalidRequest, fault.AmbiguousReference:
		e.Status = http.StatusBadRequest
	case fault.RelayFailed:
		e.Status = http.StatusBadGateway
	default: // Nothing about the Machine is at fault, and the platform can mend it.
		e.Status = http.StatusServiceUnavailable
	}
	return e
}

// ForController returns the refusal with a request id, and with a message that names its sender, reason and id.
func (e Error) ForController() Error {
	e.RequestID = cmp.Or(e.RequestID, "agent-"+rand.Text())
	text := printable.Clip(fmt.Sprintf("credbroker: %s: %s", e.Reason, placeholder.Redact(e.Message)), 600)
	e.Message = text + " (request id " + e.RequestID + ")"
	return e
}
