package broker

import (
	"errors"
	"fmt"
	"slices"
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
	// guessable says that part of the root is left out of the version that others see.
	guessable bool

	mintedAt   time.Time
	mintedWith string
	mintErr    *fault.Error
	warning    string
	verdict    verdict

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
	h.guessable = slices.ContainsFunc(e.minter.Fields(), func(f root.Field) bool {
		return !keys.Get(f).Empty() && len(keys.Get(f).Reveal()) < f.GuessableBelow
	})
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
	if _, ok := e.minter.(provider.Prober); ok && h.verdict.rootVersion == minted.rootVersion {
		h.mintErr = h.verdict.failure // Only another probe can show that the failure is over.
	}
}

// noteAnswer keeps the outcome of a call to the cloud, if it says whether the root is accepted.
func (h *health) noteAnswer(rootVersion root.Version, failure *fault.Error) {
	if failure == nil || failure.Reason == fault.UpstreamRefused || failure.Reason == fault.ClockSkew {
		h.setVerdict(rootVersion, failure)
	}
}

// noteRefusedLogin shows in Status and in Verified that the login of a call other than a mint was refused.
func (h *health) noteRefusedLogin(rootVersion root.Version, err error) {
	if !errors.Is(err, provider.ErrLoginRefused) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.mintErr = fault.From(err)
	h.verdict = verdict{rootVersion, time.Now(), h.mintErr}
}

func (h *health) setVerdict(rootVersion root.Version, failure *fault.Error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.verdict = verdict{rootVersion, time.Now(), failure}
}

func (h *health) latestVerdict() verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.verdict
}

// trustsOthers reports whether another replica's success with a root of the same shown
// version can stand for this one's: that version covers the whole root, and this replica has not tried it.
func (h *health) trustsOthers() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.guessable && h.verdict.rootVersion != h.rootVersion
}
