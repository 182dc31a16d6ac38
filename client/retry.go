package client

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	maxTries     = 5
	firstPause   = 125 * time.Millisecond
	longestPause = 6 * time.Second
)

// retryCall repeats a unary call after a transient failure. Each try goes to the next replica.
func retryCall(
	ctx context.Context, method string, req, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	var lastAnswer *Error // the last failure that a broker gave a reason for
	var unknown *Error    // set once a change was sent and may take effect
	isChange := changesAccess(req)
	pauses := retry.NewBackoff(firstPause, longestPause)
	for try := 1; ; try++ {
		var reached peer.Peer // It stays empty if the request was never sent.
		options := opts
		if isChange {
			options = append(slices.Clip(opts), grpc.Peer(&reached))
		}
		err := invoke(ctx, method, req, reply, conn, options...)
		if err == nil {
			return nil
		}
		failure := newError(err)
		if isChange && tookEffect(failure) {
			return failure
		}
		if reached.Addr != nil { // No later failure takes back that this try may take effect.
			unknown = cmp.Or(unknown, unknownOutcome(failure))
		}
		if failure.Reason != "" {
			lastAnswer = failure
		} else if lastAnswer != nil && (failure.Code == codes.DeadlineExceeded || expired(ctx)) {
			return cmp.Or(unknown, lastAnswer) // The broker's answer says more than that the time ran out.
		}
		// The broker has tried the cloud several times for each of our tries.
		isLastTry := try == maxTries || try >= 2 && failure.Reason == string(fault.UpstreamUnavailable)
		if isLastTry || !failure.Is(ErrTemporary) {
			return cmp.Or(unknown, failure)
		}
		if !retry.Sleep(ctx, nextPause(pauses, failure)) {
			return cmp.Or(unknown, failure)
		}
	}
}

func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// nextPause is never shorter than the broker advises. It adds up to half to that advice,
// so that the clients that got it together do not all come back together.
func nextPause(pauses *retry.Backoff, failure *Error) time.Duration {
	advised := max(failure.RetryAfter, 0)
	return max(pauses.Next(), advised+rand.N(advised/2+1)) //nolint:gosec // Jitter.
}
