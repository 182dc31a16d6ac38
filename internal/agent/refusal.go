package agent

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A class is how an SDK is to take a refusal. No code here is one that makes
// machine-controller give a Machine up, as AuthFailure does.
type class struct {
	status int
	code   string
}

var (
	invalid    = class{http.StatusBadRequest, "ValidationError"}
	forbidden  = class{http.StatusForbidden, "AccessDenied"}
	unknownKey = class{http.StatusForbidden, "InvalidClientTokenId"}
	passing    = class{http.StatusServiceUnavailable, "ServiceUnavailable"}

	// These are only for relayed calls.
	broken      = class{status: http.StatusBadGateway}
	misdirected = class{status: http.StatusMisdirectedRequest}
)

// A refusal ends up in a Machine's events, which the tenant reads.
type refusal struct {
	class
	reason, message, requestID string
}

func (r refusal) Error() string { return r.message }

func malformed(format string, args ...any) refusal {
	return refusal{invalid, string(fault.InvalidRequest), fmt.Sprintf(format, args...), ""}
}

func ambiguous(one, other string) refusal {
	return refusal{invalid, string(fault.AmbiguousReference), "the Credentials " + one + " and " + other + " both fit; start the agent with --credential NAME", ""}
}

var wrongPlaceholder = refusal{forbidden, "WRONG_PLACEHOLDER", "the placeholder is missing or wrong; give the controller and the agent the same one", ""}

func classify(err error) refusal {
	if r, ok := errors.AsType[refusal](err); ok {
		return r
	}
	failure, ok := errors.AsType[*client.Error](err)
	if !ok || failure.Reason == "" { // gRPC's text would show the tenant the platform's addresses.
		return refusal{passing, "BROKER_UNAVAILABLE", "the agent has no valid credential for this request, and the broker has not answered; try again", ""}
	}
	r := refusal{passing, failure.Reason, failure.Message, failure.RequestID}
	switch fault.Reason(failure.Reason) {
	case fault.NotAllowed, fault.EndpointNotPaired, fault.RequestNotAllowed, fault.Suspended:
		r.class = forbidden
		r.message, _, _ = strings.Cut(r.message, "; 'credctl") // A tenant has no credctl.
		r.message += "; ask the platform's operator"
	case fault.InvalidRequest, fault.AmbiguousReference:
		r.class = invalid
	case fault.RelayFailed:
		r.class = broken
	default: // Nothing about the Machine is at fault, and the platform can mend it.
	}
	return r
}

// refuse counts and logs an error, and returns what the controller is told.
func (a *Agent) refuse(err error) refusal {
	r := classify(err)
	r.requestID = cmp.Or(r.requestID, "agent-"+rand.Text())
	a.answers.WithLabelValues(r.reason).Inc()
	if _, ok := a.refusalLog.Take(r.reason, 0); ok { // The metric counts the rest.
		a.Logger.Warn("a request was refused", "reason", r.reason, "request_id", r.requestID, "error", err.Error())
	}
	r.message = printable.Clip(fmt.Sprintf("credbroker: %s: %s", r.reason, r.message), 600) + " (request id " + r.requestID + ")"
	return r
}
