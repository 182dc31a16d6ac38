package broker

import (
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/audit"
)

const verifiesAtOnce = 32

// A verification is this replica's trial mint for one generation of a Credential.
type verification struct {
	mu          sync.Mutex
	running     bool
	rootVersion root.Version
	ended       time.Time
	err         error

	said   string
	saidAt time.Time
}

// verified returns how the trial mint with a root went. It starts one if there
// has been none, or the last failed a while ago.
func (b *Broker) verified(s *state, r *resource, rootVersion root.Version) (done bool, err error) {
	v := &r.verification
	v.mu.Lock()
	defer v.mu.Unlock()
	done = !v.ended.IsZero() && v.rootVersion == rootVersion
	if v.running || done && (v.err == nil || time.Since(v.ended) < verifyAgain) {
		return done, v.err
	}
	select {
	case b.resources.verifying <- struct{}{}:
		v.running = true
		b.background.Go(func() {
			err := b.verify(s, r.entry)
			<-b.resources.verifying
			v.mu.Lock()
			defer v.mu.Unlock()
			v.running, v.rootVersion, v.ended, v.err = false, rootVersion, time.Now(), err
		})
	default: // A later round will find room.
	}
	return done, v.err
}

// verify mints a session in the broker's own name, and discards it.
func (b *Broker) verify(s *state, e *entry) error {
	line := audit.Entry{Action: "Verify", Tenant: e.doc.Tenant, Credential: e.doc.Name}
	minted, failure := b.mint(b.life, e, s.policy.SelfCheck(e.doc))
	if failure != nil {
		return b.record(&line, failure)
	}
	minted.describe(&line)
	return b.record(&line, nil)
}

// maySay reports whether a verdict is news, or has not been given for a while.
func (v *verification) maySay(verdict string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	if verdict == v.said && time.Since(v.saidAt) < verifyAgain {
		return false
	}
	v.said, v.saidAt = verdict, time.Now()
	return true
}
