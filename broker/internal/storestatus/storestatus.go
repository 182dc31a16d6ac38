// Package storestatus knows whether this replica can read and write its database.
//
// The revocation package reports each sync, which shows whether reads work. Trial writes show
// whether writes do. While either fails, nothing is minted. Cached sessions are still served
// for a grace period after the last good sync, since a revocation may be missed from then on.
package storestatus

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/internal/store"
)

// A Status is safe for concurrent use. Asking it takes no lock and makes no query.
type Status struct {
	store       *store.Store
	logger      *slog.Logger
	tasks       *background.Group
	poll, grace time.Duration

	lastSync  atomic.Pointer[attempt]
	lastWrite atomic.Pointer[attempt]
	writing   chan struct{} // held during a trial write
}

// An attempt is a sync or a trial write. A failed sync keeps the start of the last good one.
type attempt struct {
	started time.Time
	err     error
}

// Options configure a Status.
type Options struct {
	Store *store.Store
	// Poll is the time between syncs, and Grace is how long cached sessions are served without one.
	Poll, Grace time.Duration
	Tasks       *background.Group
	Logger      *slog.Logger
	Metrics     promauto.Factory
}

// New returns the Status of a store that has just been opened, and so has been read and written.
func New(opts Options) *Status {
	s := &Status{
		store: opts.Store, logger: opts.Logger, tasks: opts.Tasks, poll: opts.Poll, grace: opts.Grace,
		writing: make(chan struct{}, 1),
	}
	s.lastSync.Store(&attempt{started: time.Now()})
	s.lastWrite.Store(&attempt{started: time.Now()})
	opts.Metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "store_reachable", Help: "0 if the database cannot be read or written, and nothing new is minted.",
	}, func() float64 {
		if s.Err() != nil {
			return 0
		}
		return 1
	})
	return s
}

// Err says why nothing can be stored at present, or returns nil.
func (s *Status) Err() error {
	if err := s.SyncErr(); err != nil {
		return err
	}
	return s.lastWrite.Load().err
}

// SyncErr returns the error of the last sync.
func (s *Status) SyncErr() error { return s.lastSync.Load().err }

// CheckGrace returns an error once syncs have failed for longer than the grace period.
func (s *Status) CheckGrace() error {
	last := s.lastSync.Load()
	if last.err != nil && time.Since(last.started) > s.grace {
		return Unavailable(last.err)
	}
	return nil
}

// Synced notes a good sync. Syncs must be reported one at a time.
func (s *Status) Synced(started time.Time) {
	previous := s.lastSync.Swap(&attempt{started: started})
	if previous.err != nil {
		s.logger.Info("the database is back")
	}
}

// SyncFailed notes a failed sync.
func (s *Status) SyncFailed(err error) {
	previous := s.lastSync.Load()
	s.lastSync.Store(&attempt{started: previous.started, err: err})
	if previous.err == nil {
		s.logger.Error("the database is unavailable; nothing is minted, and cached sessions are served for a while",
			"for", s.grace, "error", err)
	}
}
