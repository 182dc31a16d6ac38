package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/fault"
)

// These match kinds of [*Error] under errors.Is.
var (
	// ErrDenied is the broker's own "no": the login failed, or the operator has not allowed this.
	ErrDenied = errors.New("denied")
	// ErrInvalid is a malformed reference, endpoint or other argument.
	ErrInvalid = errors.New("invalid request")
	// ErrTemporary is a failure that may pass. The Client has already tried a few times.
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
			e.Reason, e.RequestID, e.Field = detail.GetReason(), detail.GetMetadata()["request_id"], detail.GetMetadata()["field"]
		case *errdetails.RetryInfo:
			e.RetryAfter = detail.GetRetryDelay().AsDuration()
		}
	}
	return e
}

const (
	maxTries   = 5
	firstPause = 100 * time.Millisecond
)

// retry repeats a call that may pass, which moves it to the next replica.
func retry(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	var answered, unknown *Error
	order := isOrder(req)
	for try, pause := 1, firstPause; ; try, pause = try+1, 2*pause {
		var reached peer.Peer // It stays empty if the request was never sent.
		options := opts
		if order {
			options = append(slices.Clip(opts), grpc.Peer(&reached))
		}
		err := invoke(ctx, method, req, reply, conn, options...)
		if err == nil {
			return nil
		}
		failure := newError(err)
		if order && tookEffect(failure) {
			return failure
		}
		if reached.Addr != nil { // No later failure takes back that this try may take effect.
			unknown = cmp.Or(unknown, unknownOutcome(failure))
		}
		if failure.Reason != "" {
			answered = failure
		} else if answered != nil && (failure.Code == codes.DeadlineExceeded || expired(ctx)) {
			return cmp.Or(unknown, answered) // It says more than that the time ran out.
		}
		// The broker has tried the cloud several times for each of our tries.
		tired := try == maxTries || try >= 2 && failure.Reason == string(fault.UpstreamUnavailable)
		if tired || !failure.Is(ErrTemporary) || !rest(ctx, max(pause, failure.RetryAfter)) {
			return cmp.Or(unknown, failure)
		}
	}
}

func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// rest sleeps for d and up to half as long again. It returns false if ctx ends first.
func rest(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d + rand.N(d/2+1)): //nolint:gosec // Jitter.
		return true
	}
}
