package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
)

const (
	// watchRecheck is how soon a stream notices a changed root or a withdrawn signing key.
	watchRecheck = 30 * time.Second
	// staleRetry is how soon a stream tries again to renew what the cloud could not.
	staleRetry = 5 * time.Second
	// replacementPatience, with the store's poll, keeps a revocation's way to an agent under 2 seconds.
	replacementPatience = settleAfterMint + 150*time.Millisecond
)

// Watch sends what Issue would return, and then each renewal, until the caller
// may no longer have it. Each round takes the same path as Issue. A round that
// finds nothing new releases nothing, and so has no audit line.
func (b *Broker) Watch(ctx context.Context, call *Call, r ref.Ref, rawEndpoint, heldLease string, send func(Release) error) error {
	last := Release{LeaseID: heldLease}
	for {
		line, secretsChanged := call.line(), *b.secretsChanged.Load()
		release, err := b.round(ctx, call, r, rawEndpoint, last, &line)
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
		}
		last = release

		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-call.state.replaced:
		case <-secretsChanged:
		case <-release.controls.replaced:
		case <-time.After(min(nextRound(release), time.Until(call.caller.Expires()))):
		}
	}
}

// round decides once. If the last release is revoked, the caller learns that in
// time, however long its replacement takes.
func (b *Broker) round(ctx context.Context, call *Call, r ref.Ref, rawEndpoint string, last Release, line *audit.Entry) (Release, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if last.LeaseID != "" {
		go b.afterRevoke(ctx, last.LeaseID, cancel)
	}
	var release Release
	err := b.login(ctx, call)
	if err == nil {
		release, err = b.issue(ctx, call, r, rawEndpoint, (*authz.Policy).Decide, line)
	}
	if err == nil || !b.news.latest.Load().revoked[last.LeaseID] {
		return release, err
	}
	if failure := fault.From(err); failure.RetryAfter > 0 || failure.Reason == fault.Canceled { // The caller would keep what it has.
		line.LeaseID = last.LeaseID
		return Release{}, fault.New(fault.Revoked, "an operator has revoked the credential; drop it, and call again").Retry(100 * time.Millisecond)
	}
	return Release{}, err
}

// afterRevoke calls giveUp a moment after a lease is revoked, unless ctx ends first.
func (b *Broker) afterRevoke(ctx context.Context, leaseID string, giveUp func()) {
	for c := b.news.latest.Load().controls; !c.revoked[leaseID]; c = b.news.latest.Load().controls {
		select {
		case <-ctx.Done():
			return
		case <-c.replaced:
		}
	}
	if sleep(ctx, replacementPatience) {
		giveUp()
	}
}

func nextRound(r Release) time.Duration {
	if due := time.Until(r.RenewAt); due > 0 {
		return min(due, watchRecheck)
	}
	return staleRetry + rand.N(staleRetry) //nolint:gosec // Jitter.
}
