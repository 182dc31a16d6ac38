package snapshot

import (
	"errors"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
)

// Health is what this replica has seen of a Credential's calls to its cloud. It holds no root.
// Mints write it. Status, the Verified condition and the sweeper read it.
type Health struct {
	mu        sync.Mutex
	mints     Mints
	verdict   Verdict
	onVerdict func()
	sweepAt   time.Time
	ending    chan struct{} // nil until it is needed, which for most Credentials is never
}

// Mints says how a Credential's latest mints went.
type Mints struct {
	// At, RootVersion and Warning are of the last success.
	At                   time.Time
	RootVersion, Warning string
	// Failure is nil unless there has been one since.
	Failure *fault.Error
}

// A Verdict is the latest that this replica has learned of whether the cloud accepts a root.
type Verdict struct {
	RootVersion root.Version
	At          time.Time
	Failure     *fault.Error
}

// Mints returns how the latest mints went.
func (h *Health) Mints() Mints {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.mints
}

// MintFailed notes a failure, and reports whether its reason differs from the last one.
func (h *Health) MintFailed(failure *fault.Error) (isNew bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	isNew = h.mints.Failure == nil || h.mints.Failure.Reason != failure.Reason
	h.mints.Failure = failure
	return isNew
}

// Minted notes a success, and reports whether the session has a warning that the last one did not.
// needsProbe says that the provider mints with no call to the cloud.
func (h *Health) Minted(s *provider.Session, rootVersion root.Version, needsProbe bool) (newWarning bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	newWarning = s.Warning != "" && s.Warning != h.mints.Warning
	if s.Expires.Before(h.sweepAt) {
		h.sweepAt = s.Expires
	}
	h.mints = Mints{At: time.Now(), RootVersion: rootVersion.String(), Warning: s.Warning}
	if needsProbe && h.verdict.RootVersion == rootVersion {
		h.mints.Failure = h.verdict.Failure // Only another probe can show that the failure is over.
	}
	return newWarning
}

// NoteAnswer keeps the outcome of a call to the cloud, if it says whether the root is accepted.
func (h *Health) NoteAnswer(rootVersion root.Version, failure *fault.Error) {
	if failure == nil || failure.Reason == fault.UpstreamRefused || failure.Reason == fault.ClockSkew {
		h.SetVerdict(rootVersion, failure)
	}
}

// NoteRefusedLogin shows in Status and in Verified that the login of a call other than a mint was refused.
// It ignores any other outcome.
func (h *Health) NoteRefusedLogin(rootVersion root.Version, err error) {
	if errors.Is(err, provider.ErrLoginRefused) {
		h.MintFailed(fault.From(err))
		h.SetVerdict(rootVersion, fault.From(err))
	}
}

// SetVerdict notes whether the cloud has accepted a root.
func (h *Health) SetVerdict(rootVersion root.Version, failure *fault.Error) {
	h.mu.Lock()
	h.verdict = Verdict{rootVersion, time.Now(), failure}
	listener := h.onVerdict
	h.mu.Unlock()
	if listener != nil {
		listener()
	}
}

// Verdict returns the latest one, or the zero Verdict.
func (h *Health) Verdict() Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.verdict
}

// OnVerdict replaces the function that is called after each verdict. It must not block.
func (h *Health) OnVerdict(listener func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.onVerdict = listener
}

// Ending is held while this replica logs in with the root to end sessions. It has room for one value.
func (h *Health) Ending() chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ending == nil {
		h.ending = make(chan struct{}, 1)
	}
	return h.ending
}

// ClaimSweep reports whether a sweep was due before a time. If so, it plans the next one.
func (h *Health) ClaimSweep(dueBefore, next time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.sweepAt.Before(dueBefore) {
		return false
	}
	h.sweepAt = next
	return true
}

// SweepBy brings the next sweep forward to a time, unless it is planned for earlier.
func (h *Health) SweepBy(at time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if at.Before(h.sweepAt) {
		h.sweepAt = at
	}
}
