// Package lockout keeps the broker from repeating a login that the cloud has refused.
//
// A refused key locks nothing, so it is tried again after pauses that grow. A password
// is different. Keystone counts failures until the next success, however far apart they
// are, so no pause is long enough. A password therefore gets a fixed number of tries.
package lockout

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit"
)

const (
	maxLogins = 500_000

	// These are the pauses of a key. The first is short, since a new key takes seconds to work everywhere.
	firstPause = 5 * time.Second
	lastPause  = 5 * time.Minute

	// maxFailures is how often in a row a password is tried. Accounts often lock at three.
	maxFailures = 2
	// passwordPause outlasts Keystone's default lockout, which someone else may have caused.
	passwordPause = 31 * time.Minute
	// trustFor is how long after a success a password may be tried by many at once.
	trustFor = 2 * time.Second
	// shortestTurn is the least that a turn lasts, however quick the cloud is said to be.
	shortestTurn = 10 * time.Second
)

var errWaited = fault.New(fault.UpstreamUnavailable,
	"the cloud has not answered an earlier login with this root; try again").Retry(time.Second)

// Logins is what one replica knows of the passwords that it has used, and of the keys that were refused.
type Logins struct {
	accounts limit.Cache[provider.LoginID, *account]
	// turnLife lets the next try begin while a slow one, such as a sweep, is long past its login.
	turnLife time.Duration
}

// New returns Logins that know of none. [limit.Cache] says why it is not inlined.
//
//go:noinline
func New(cloudTimeout time.Duration) *Logins {
	return &Logins{
		accounts: otter.Must(&otter.Options[provider.LoginID, *account]{MaximumSize: maxLogins}),
		turnLife: max(shortestTurn, cloudTimeout/2),
	}
}

type account struct {
	mu       sync.Mutex
	accepted time.Time          // the last success
	failures int                // since then
	latest   *fault.Error       // the last of those
	refusals map[string]refusal // by scope

	turn     chan struct{} // closed when the try that others wait for has ended
	turnEnds time.Time
}

type refusal struct {
	cause *fault.Error
	at    time.Time
}

// begin waits until a login may be tried, or returns why it may not. With force, it may
// be tried even though it was refused. The caller must pass the try's outcome to done.
func (l *Logins) begin(ctx context.Context, login provider.Login, force bool) (done func(error) error, _ error) {
	a, known := l.accounts.GetIfPresent(login.ID)
	if !known && !login.Password {
		return func(err error) error { return l.record(login, err) }, nil
	}
	a = l.account(login)
	for {
		a.mu.Lock()
		refused := a.refusal(login)
		busy, left := a.turn, time.Until(a.turnEnds)
		switch {
		case refused != nil && !force:
			a.mu.Unlock()
			return nil, refused
		case a.failures == 0 && a.refusals[login.Scope].cause == nil && time.Since(a.accepted) < trustFor:
			a.mu.Unlock()
			return func(err error) error { return l.recordScoped(login, err) }, nil
		case left <= 0:
			turn := make(chan struct{})
			a.turn, a.turnEnds = turn, time.Now().Add(l.turnLife)
			lastTry := a.failures == maxFailures-1
			a.mu.Unlock()
			// Only the password's own refusal may use the last try up, or two wrong scopes would block all.
			if lastTry && !force && login.Unscoped != nil {
				if err := l.tryUnscoped(ctx, login); err != nil {
					a.endTurn(turn)
					return nil, err
				}
			}
			return func(err error) error {
				defer a.endTurn(turn)
				if force {
					return l.record(login, err)
				}
				return l.recordScoped(login, err)
			}, nil
		}
		a.mu.Unlock()
		select {
		case <-busy:
		case <-time.After(left):
		case <-ctx.Done():
			return nil, errWaited
		}
	}
}

// tryUnscoped ends well within its turn, or a waiter would try the password at the same time.
func (l *Logins) tryUnscoped(ctx context.Context, login provider.Login) error {
	ctx, cancel := context.WithTimeout(ctx, l.turnLife*3/4)
	defer cancel()
	return l.record(login, login.Unscoped(ctx))
}

// recordScoped is record for a try whose refusal may be of its scope.
// However many of those overlap, they leave the last try for the password alone.
func (l *Logins) recordScoped(login provider.Login, err error) error {
	if login.Unscoped == nil || !errors.Is(err, provider.ErrLoginRefused) {
		return l.record(login, err)
	}
	a := l.account(login)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.accepted.IsZero() { // A password that has never worked gets no benefit of the doubt.
		a.failures++
	} else {
		a.failures = max(a.failures, maxFailures-1)
	}
	a.latest = fault.From(err)
	a.refusals[login.Scope] = refusal{a.latest, time.Now()}
	return a.refusal(login)
}

func (l *Logins) account(login provider.Login) *account {
	a, _ := l.accounts.ComputeIfAbsent(login.ID, func() (*account, bool) {
		return &account{refusals: map[string]refusal{}}, false
	})
	return a
}

func (a *account) endTurn(turn chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.turn == turn {
		a.turnEnds = time.Time{}
	}
	close(turn)
}

// record notes the outcome of a try, and returns it. To a refused login it adds how the back-off ends.
func (l *Logins) record(login provider.Login, err error) error {
	if err != nil && !errors.Is(err, provider.ErrLoginRefused) {
		return err
	}
	if err == nil && !login.Password {
		l.accounts.Invalidate(login.ID)
		return nil
	}
	a := l.account(login)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.accepted, a.failures = time.Now(), 0
		delete(a.refusals, login.Scope)
		return nil
	}
	if login.Password || a.refusal(login) == nil { // Tries of a key that overlap lengthen its pause only once.
		a.failures++
	}
	a.latest = fault.From(err)
	a.refusals[login.Scope] = refusal{a.latest, time.Now()}
	return a.refusal(login)
}

// refusal returns why a login is not to be tried now, or nil. It needs the account's lock.
func (a *account) refusal(login provider.Login) error {
	own, refused := a.refusals[login.Scope]
	switch {
	case login.Password && a.failures >= maxFailures:
		return untilProbed(a.latest)
	case !refused:
		return nil
	case !login.Password:
		return until(own.cause, own.at.Add(min(firstPause<<min(a.failures-1, 10), lastPause)))
	case a.accepted.IsZero():
		return untilProbed(own.cause)
	default:
		return until(own.cause, own.at.Add(passwordPause))
	}
}

func untilProbed(cause *fault.Error) error {
	return provider.LoginRefused(cause.Because("%s; so that the account is not locked, the broker is backing off "+
		"until the password changes, or 'credctl probe' on this replica succeeds", cause.Cause()))
}

func until(cause *fault.Error, retry time.Time) error {
	if !time.Now().Before(retry) {
		return nil
	}
	return provider.LoginRefused(cause.Because("%s; the broker is backing off until %s, or until the root changes, "+
		"or 'credctl probe' on this replica succeeds", cause.Cause(), retry.UTC().Format(time.RFC3339)))
}
