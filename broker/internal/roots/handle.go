package roots

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// maxAge is how soon a request notices a changed root, unless the source reports changes.
	maxAge = time.Second
	// A request that finds a version older than refreshAge starts a refresh, and does not wait for it.
	refreshAge = 750 * time.Millisecond

	// The first requests after a failure read again at once, since a person may be mending the source.
	// Later ones pause. The pauses stay short, since a new RoleBinding must be honoured at once.
	retriesWithoutPause = 3
	firstPause          = 50 * time.Millisecond
	longestPause        = 250 * time.Millisecond
)

var handlesMade atomic.Uint64

// A Handle is the way to one Credential's root. It is safe for concurrent use.
type Handle struct {
	cache  *Cache
	doc    *config.Credential
	minter provider.Minter
	serial uint64 // from 1; it orders the handles of one Secret

	latest        atomic.Pointer[reading]
	invalidations atomic.Int64                  // counts the changes that the source has reported
	changed       atomic.Pointer[chan struct{}] // nil while nobody waits
	onChange      atomic.Pointer[func()]

	turn     chan struct{} // held during a read, and guards the fields below
	failures int           // of the reads that requests have caused since the last success
	pauses   *retry.Backoff
}

// Info is what a read found out about a root. It holds no part of the root.
type Info struct {
	Version   root.Version
	ChangedAt time.Time
	// Err is a *fault.Error if the root could not be read.
	Err error
	// WrongType is set if the Secret has the wrong type, whether or not it is served.
	WrongType error
	// Guessable says that part of the root is left out of the version that others see.
	Guessable bool
}

type reading struct {
	Info
	at            time.Time
	goodFor       time.Duration
	invalidations int64 // as they were before the read
}

// Handle returns a new handle for a Credential. It reads nothing yet.
func (c *Cache) Handle(doc *config.Credential, minter provider.Minter) *Handle {
	return &Handle{cache: c, doc: doc, minter: minter, serial: handlesMade.Add(1), turn: make(chan struct{}, 1)}
}

// Version returns the version of the root that the source held a moment ago.
func (h *Handle) Version(ctx context.Context) (root.Version, error) {
	last := h.latest.Load()
	if h.isGood(last) {
		if last.goodFor == maxAge && time.Since(last.at) >= refreshAge {
			h.refreshInBackground()
		}
		return last.Version, last.Err
	}

	if err := h.takeTurn(ctx); err != nil {
		return root.Version{}, err
	}
	defer h.endTurn()
	last = h.latest.Load()
	if h.isGood(last) { // Another request has read it in the meantime.
		return last.Version, last.Err
	}
	if last != nil && last.Err != nil {
		h.failures++
	}
	keys, err := h.read(ctx)
	return keys.Version, err
}

// Read returns what the source holds now.
func (h *Handle) Read(ctx context.Context) (root.Root, error) {
	if err := h.takeTurn(ctx); err != nil {
		return root.Root{}, err
	}
	defer h.endTurn()
	return h.read(ctx)
}

// ReadStamped is Read for one write of a Secret. It fails with [root.ErrUnseen] until the source has that.
func (h *Handle) ReadStamped(ctx context.Context, stamp adoption.Stamp) (root.Root, error) {
	if stamp == (adoption.Stamp{}) {
		return h.Read(ctx)
	}
	if stamp.Value == "" || h.doc.Source.Kind != ref.Secret {
		return root.Root{}, fault.New(fault.InvalidRequest, "give a stamp, and a Credential that reads a Secret")
	}
	keys, err := h.readWhole(ctx, root.Stamped(h.minter.Fields(), stamp))
	if errors.Is(err, root.ErrUnseen) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, root.ErrTransient) {
		return root.Root{}, root.ErrUnseen
	}
	return keys, h.describe(keys, err).Err
}

// ReadParts returns what there is of a root, which need not be whole to be worth stealing.
func (h *Handle) ReadParts(ctx context.Context) (root.Root, error) {
	fields := slices.Clone(h.minter.Fields())
	for i := range fields {
		fields[i].Optional = true
	}
	keys, err := h.readSource(ctx, fields)
	if errors.Is(err, fs.ErrNotExist) {
		return root.Root{}, nil
	}
	if errors.Is(err, root.ErrRefused) {
		return keys, nil
	}
	return keys, err
}

// Last returns what the last read found, or the zero Info if there was none.
func (h *Handle) Last() Info {
	if last := h.latest.Load(); last != nil {
		return last.Info
	}
	return Info{}
}

// Changed returns a channel that is closed when this root is next found to have changed.
// Call it before Version, or a change between the two calls is missed.
func (h *Handle) Changed() <-chan struct{} {
	for {
		if changed := h.changed.Load(); changed != nil {
			return *changed
		}
		h.changed.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// OnChange is Changed for a listener with no goroutine to spare. It replaces any earlier
// listener. The function must not block.
func (h *Handle) OnChange(listener func()) { h.onChange.Store(&listener) }

// Watched reports whether the source reports changes. If not, only a read finds one.
func (h *Handle) Watched() bool { return h.doc.Source.Kind == ref.Secret && h.cache.cluster != nil }

func (h *Handle) signalChange() {
	if awaited := h.changed.Swap(nil); awaited != nil {
		close(*awaited)
	}
	if listener := h.onChange.Load(); listener != nil {
		(*listener)()
	}
}

func (h *Handle) isGood(r *reading) bool {
	return r != nil && r.invalidations == h.invalidations.Load() && time.Since(r.at) < r.goodFor
}

func (h *Handle) takeTurn(ctx context.Context) error {
	select {
	case h.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *Handle) endTurn() { <-h.turn }

func (h *Handle) refreshInBackground() {
	select {
	case h.turn <- struct{}{}:
		h.cache.tasks.Go(func(ctx context.Context) {
			defer h.endTurn()
			_, _ = h.read(ctx) // It keeps and logs what it finds.
		})
	default: // A read is under way.
	}
}
