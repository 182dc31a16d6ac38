package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// watchRecheck is how soon a stream notices a changed root or a withdrawn signing key.
	watchRecheck = 30 * time.Second
	// staleRetry is how soon a stream tries again to renew what the cloud could not.
	staleRetry = 5 * time.Second
	// replacementTimeout is how long a stream waits for the successor of a revoked session.
	// With the store's poll, it keeps a revocation's way to an agent under 2 seconds.
	replacementTimeout = revocation.MintGap + 150*time.Millisecond
)

// Watch sends what Issue would return, and then each renewal, until the caller
// may no longer have it. Each round takes the same path as Issue. A round that
// finds nothing new releases nothing, and so has no audit line.
func (b *Broker) Watch(
	ctx context.Context, call *Call, r ref.Ref, rawEndpoint, heldLease string, send func(Release) error,
) error {
	changes := b.documents.Subscribe(call.caller, r)
	defer changes.Close()
	call.watches = true
	last := Release{LeaseID: heldLease}
	for {
		line := call.line()
		release, err := b.round(ctx, call, r, rawEndpoint, last, &line)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil || release.Session != last.Session || release.Endpoint != last.Endpoint {
			if err := b.recorder.Outcome(&line, err); err != nil {
				return err
			}
			if err := send(release); err != nil {
				return err
			}
		}
		last = release
		changes.Follow(call.caller)

		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changes.Woken():
		case <-release.rootChanged:
		case <-release.revocations.Replaced():
		case <-time.After(min(nextRound(release), time.Until(call.caller.Expires()))):
		}
	}
}

// round decides once. If the last release is revoked, the caller learns that in
// time, however long its replacement takes.
func (b *Broker) round(
	ctx context.Context, call *Call, r ref.Ref, rawEndpoint string, last Release, line *audit.Entry,
) (Release, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if last.LeaseID != "" {
		go func() {
			if b.revocations.AwaitRevoked(ctx, last.LeaseID) {
				retry.Sleep(ctx, replacementTimeout)
				cancel()
			}
		}()
	}
	var release Release
	err := b.login(ctx, call)
	if err == nil {
		release, err = b.issue(ctx, call, r, rawEndpoint, (*authz.Policy).Decide, line)
	}
	if err == nil || !b.revocations.Latest().IsRevoked(last.LeaseID) {
		return release, err
	}
	// After a transient failure a caller keeps what it has, so it must be told of the revocation instead.
	if failure := fault.From(err); failure.RetryAfter > 0 || failure.Reason == fault.Canceled {
		line.LeaseID = last.LeaseID
		return Release{}, fault.New(fault.Revoked, "an operator has revoked the credential; drop it, and call again").
			Retry(100 * time.Millisecond)
	}
	return Release{}, err
}

func nextRound(r Release) time.Duration {
	if due := time.Until(r.RenewAt); due > 0 {
		return min(due, watchRecheck)
	}
	return staleRetry + rand.N(staleRetry) //nolint:gosec // Jitter.
}
