package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/credbroker/credbroker/internal/ref"
)

const (
	// watchRecheck is how soon a stream notices a changed root or a withdrawn signing key.
	watchRecheck = 30 * time.Second
	// staleRetry is how soon a stream tries again to renew what the cloud could not.
	staleRetry = 5 * time.Second
)

// Watch sends what Issue would return, and then each renewal, until the caller
// may no longer have it. Each round takes the same path as Issue. A round that
// finds nothing new releases nothing, and so has no audit line.
func (b *Broker) Watch(ctx context.Context, call *Call, r ref.Ref, rawEndpoint string, send func(Release) error) error {
	var last Release
	for {
		line := call.line()
		var release Release
		err := b.login(ctx, call)
		if err == nil {
			release, err = b.issue(ctx, call, r, rawEndpoint, &line)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || release.Session != last.Session || release.Endpoint != last.Endpoint {
			if err := b.record(&line, err); err != nil {
				return err
			}
			if err := send(release); err != nil {
				return err
			}
			last = release
		}

		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-call.state.replaced:
		case <-time.After(min(nextRound(release), time.Until(call.caller.Expires()))):
		}
	}
}

func nextRound(r Release) time.Duration {
	if due := time.Until(r.RenewAt); due > 0 {
		return min(due, watchRecheck)
	}
	return staleRetry + rand.N(staleRetry) //nolint:gosec // Jitter.
}
