package broker

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
)

// rootRecheck is how soon a cached session gives way to a changed root.
const rootRecheck = time.Second

// health is what this replica has seen of a Credential. It holds no root.
type health struct {
	mu sync.Mutex

	checked     time.Time
	secrets     *chan struct{} // the Broker's secretsChanged, as it was then
	wrongType   error
	rootVersion root.Version
	sourceErr   error

	mintedAt   time.Time
	mintedWith string
	mintErr    *fault.Error
	warning    string

	sweepAt time.Time
}

// rootVersion returns the version of the root that the source held a moment ago.
func (b *Broker) rootVersion(e *entry) (root.Version, error) {
	h := e.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sourceErr != nil || time.Since(h.checked) >= rootRecheck || h.secrets != b.secretsChanged.Load() {
		b.checkSource(e)
	}
	return h.rootVersion, h.sourceErr
}

// surveySources reads some sources that are new, so that a missing one is in the
// log before a controller needs it.
func (b *Broker) surveySources(s *state) {
	const mostRead = 1000
	read, missing := 0, 0
	for _, e := range s.entries {
		e.health.mu.Lock()
		if e.health.checked.IsZero() {
			read++
			if b.checkSource(e); e.health.sourceErr != nil {
				missing++
			}
		}
		e.health.mu.Unlock()
		if read == mostRead || missing == maxLogged {
			return
		}
	}
}

// readRoot returns what the source holds now.
func (b *Broker) readRoot(e *entry) (root.Root, error) {
	e.health.mu.Lock()
	defer e.health.mu.Unlock()
	keys := b.checkSource(e)
	return keys, e.health.sourceErr
}

// checkSource needs the lock of the entry's health.
func (b *Broker) checkSource(e *entry) root.Root {
	keys, h := root.Ambient, e.health
	h.secrets = b.secretsChanged.Load()
	var err error
	if e.doc.Spec.From.Ambient == nil {
		keys, err = b.sources[e.doc.Source.Kind].Read(e.doc, e.minter.Fields())
	}
	if checker, ok := e.minter.(provider.Checker); ok && err == nil {
		if err = checker.Check(keys); err != nil {
			keys, err = root.Root{}, fmt.Errorf("%s: %w", e.doc.SourceName(), err)
		}
	}
	if keys.Warning != nil && h.wrongType == nil {
		b.logger.Warn("a Secret of the wrong type is served", "credential", e.doc.Name, "warning", keys.Warning)
	}
	if h.wrongType = keys.Warning; errors.Is(err, root.ErrWrongType) {
		h.wrongType = err
	}
	if err != nil {
		if h.sourceErr == nil {
			b.logger.Warn("a Credential's source cannot be read", "credential", e.doc.Name, "error", err)
		}
		failure := fault.New(fault.SourceUnavailable,
			"the source of Credential %q cannot be read; an operator can see why with 'credctl status'", e.doc.Name).Because("%v", err)
		if errors.Is(err, root.ErrPassing) {
			failure = failure.Retry(time.Second)
		}
		err = failure
	}
	h.checked, h.rootVersion, h.sourceErr = time.Now(), keys.Version, err
	return keys
}

// wrongTypes counts the Credentials whose Secret had the wrong type when it was last read.
func (s *state) wrongTypes() (n float64) {
	for _, e := range s.entries {
		e.health.mu.Lock()
		if e.health.wrongType != nil {
			n++
		}
		e.health.mu.Unlock()
	}
	return n
}

// noteMint keeps a mint's outcome for Status, and logs what is news.
func (b *Broker) noteMint(e *entry, minted *session, failure *fault.Error) {
	h := e.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if failure != nil {
		if h.mintErr == nil || h.mintErr.Reason != failure.Reason {
			b.logger.Warn("a mint failed", "credential", e.doc.Name, "reason", failure.Reason, "error", failure.Cause())
		}
		h.mintErr = failure
		return
	}
	if minted.Warning != "" && minted.Warning != h.warning {
		b.logger.Warn("a session differs from its document", "credential", e.doc.Name, "warning", minted.Warning)
	}
	if minted.Expires.Before(h.sweepAt) {
		h.sweepAt = minted.Expires
	}
	h.mintedAt, h.mintedWith, h.mintErr, h.warning = time.Now(), minted.rootVersion.String(), nil, minted.Warning
}
