package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/fault"
)

// These match kinds of [*Error] under errors.Is.
var (
	// ErrDenied is the broker's own "no": the login failed, or the operator has not allowed this.
	ErrDenied = errors.New("denied")
	// ErrInvalid is a malformed reference, endpoint or other argument.
	ErrInvalid = errors.New("invalid request")
	// ErrTemporary is a transient failure. The Client has already tried a few times.
	ErrTemporary = errors.New("temporary failure")
	// ErrRevoked is how Watch says that its last credential is revoked, and has no replacement yet.
	ErrRevoked = errors.New("revoked")
)

// An Error is a call that failed. It holds no secret.
type Error struct {
	Code codes.Code
	// Reason is one of those in docs/api.md. It is empty if no broker answered,
	// except that a revoke, suspend or resume that may take effect has OUTCOME_UNKNOWN.
	Reason  string
	Message string
	// Field is the field of a provider spec that is at fault, if one is.
	// It is "user_data" for a relayed launch whose user data cannot be staged.
	Field string
	// RequestID finds the decision in the broker's audit log.
	RequestID string
	// RetryAfter is zero unless the broker advises a retry.
	RetryAfter time.Duration
}

func (e *Error) Error() string {
	switch {
	case e.RequestID != "":
		return fmt.Sprintf("%s: %s (request id %s)", e.Reason, e.Message, e.RequestID)
	case e.Reason != "":
		return e.Reason + ": " + e.Message
	default:
		return fmt.Sprintf("calling the broker: %s: %s", e.Code, e.Message)
	}
}

// Is matches ErrDenied, ErrInvalid, ErrTemporary, ErrRevoked and the errors of package context.
func (e *Error) Is(target error) bool {
	switch e.Code {
	case codes.PermissionDenied, codes.Unauthenticated:
		return target == ErrDenied
	case codes.InvalidArgument:
		return target == ErrInvalid
	case codes.Aborted:
		return target == ErrRevoked
	case codes.Canceled:
		return target == context.Canceled
	case codes.DeadlineExceeded:
		return target == context.DeadlineExceeded || target == ErrTemporary
	default:
		return target == ErrTemporary && (e.Code == codes.Unavailable || e.RetryAfter > 0)
	}
}

// GRPCStatus lets status.Code read the error.
func (e *Error) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func invalid(err error) *Error {
	return &Error{Code: codes.InvalidArgument, Reason: string(fault.InvalidRequest), Message: err.Error()}
}

func newError(err error) *Error {
	s, ok := status.FromError(err)
	if !ok {
		s = status.FromContextError(err)
	}
	e := &Error{Code: s.Code(), Message: s.Message()}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			e.Reason = detail.GetReason()
			e.RequestID = detail.GetMetadata()["request_id"]
			e.Field = detail.GetMetadata()["field"]
		case *errdetails.RetryInfo:
			e.RetryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	return e
}
