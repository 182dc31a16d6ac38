package storestatus

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
)

// The timeouts of the broker's queries.
const (
	WriteTimeout = 4 * time.Second
	QueryTimeout = 20 * time.Second
)

var (
	errUnavailable = fault.New(fault.StoreUnavailable,
		"the broker cannot reach its database, or cannot write to it; try again").Retry(time.Second)
	errOwnTimeout = errors.New("the broker's own timeout has passed")
)

// Unavailable returns what a caller is told when the store fails. Only operators see the cause.
func Unavailable(cause error) *fault.Error { return errUnavailable.Because("%v", cause) }

// WithTimeout sets a timeout that [Failure] can tell from the caller's own.
func WithTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d, errOwnTimeout)
}

// Failure classifies the error of a query that ran under a caller's context.
// If the caller has stopped waiting, the store is not to blame.
func Failure(ctx context.Context, err error) *fault.Error {
	if ctx.Err() != nil && !errors.Is(context.Cause(ctx), errOwnTimeout) {
		return fault.From(ctx.Err())
	}
	return Unavailable(err)
}
