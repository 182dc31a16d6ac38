package broker

import (
	"context"
	"errors"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
)

var storeAway = fault.New(fault.StoreUnavailable, "the broker cannot reach its database, or cannot write to it; try again").Retry(time.Second)

var errOwnTimeout = errors.New("the broker's own timeout has passed")

// withOwnTimeout sets a timeout that storeFailure can tell from the caller's.
func withOwnTimeout(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d, errOwnTimeout)
}

// storeFailure classifies the error of a query that ran under a caller's context.
// If the caller has stopped waiting, the store is not to blame.
func storeFailure(ctx context.Context, err error) *fault.Error {
	if ctx.Err() != nil && !errors.Is(context.Cause(ctx), errOwnTimeout) {
		return fault.From(ctx.Err())
	}
	return storeAway.Because("%v", err)
}
