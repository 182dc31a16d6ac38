package resources

import (
	"context"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
)

const (
	trialsAtOnce = 32
	verifyAgain  = 30 * time.Second
)

// A verification is this replica's work on the Verified condition of one generation of a Credential.
type verification struct {
	mu      sync.Mutex
	running bool
	tried   bool // whether a trial has ever been started
	// disputed is since when the condition has not been true. An older success cannot make it true.
	disputed time.Time

	said   string
	saidAt time.Time
}

// verdictOrTrial returns the verdict on a root, if there is one that can be relied on. If
// not, it starts a trial. shownTrue says whether the condition is true for that root.
func (a *assessment) verdictOrTrial(
	e *snapshot.Entry, rootVersion root.Version, shownTrue bool,
) (_ snapshot.Verdict, ok bool) {
	p, state, v := a.reporter, a.state, &a.resource.verification
	v.mu.Lock()
	defer v.mu.Unlock()
	if shownTrue {
		v.disputed = time.Time{}
	} else if v.disputed.IsZero() {
		v.disputed = time.Now()
	}
	latest := e.Health.Verdict()
	if latest.RootVersion == rootVersion {
		accepted := latest.Failure == nil
		if accepted && !latest.At.Before(v.disputed) {
			return latest, true
		}
		if time.Since(latest.At) < verifyAgain && (v.tried || !accepted) {
			return latest, !accepted
		}
	}
	if v.running {
		return snapshot.Verdict{}, false
	}
	select {
	case p.trials <- struct{}{}:
		v.running, v.tried = true, true
		p.tasks.Go(func(ctx context.Context) {
			tried, failure := p.trial(ctx, state, e, rootVersion)
			e.Health.SetVerdict(tried, failure)
			<-p.trials
			v.mu.Lock()
			defer v.mu.Unlock()
			v.running = false
		})
	default: // A later round will find room.
	}
	return snapshot.Verdict{}, false
}

// trial mints in the broker's own name, and discards the session. It returns the version of the root that it tried.
func (p *Reporter) trial(
	ctx context.Context, state *snapshot.State, e *snapshot.Entry, expected root.Version,
) (root.Version, *fault.Error) {
	line := audit.Entry{Action: "Verify", Tenant: e.Doc.Tenant, Credential: e.Doc.Name}
	e.DescribeProbe(&line)
	minted, failure := p.sessions.Mint(ctx, e, state.Policy.SelfCheck(e.Doc), sessions.ForVerifying)
	if failure != nil {
		return expected, fault.From(p.recorder.Outcome(&line, failure))
	}
	minted.Describe(&line)
	if err := p.recorder.Outcome(&line, nil); err != nil {
		return minted.RootVersion, fault.From(err)
	}
	return minted.RootVersion, nil
}

func (v *verification) hasBeenSilentFor(d time.Duration) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return time.Since(v.saidAt) >= d
}

// maySay reports whether a verdict is new, or has not been given for a while. If so, it notes it as given.
func (v *verification) maySay(verdict string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if verdict == v.said && time.Since(v.saidAt) < verifyAgain {
		return false
	}
	v.said, v.saidAt = verdict, time.Now()
	return true
}
