// Package revocation takes back sessions that were given out, and suspends callers.
//
// A revocation travels in five steps.
//
//  1. credctl sends an [Order] to any one replica. In one transaction, [Service.Revoke] marks the
//     matching leases as revoked, stores any suspension, notes the work that is owed at the cloud,
//     and raises the store's generation, which counts orders. Then it writes the audit line (orders.go).
//  2. Every replica polls that generation. When it has changed, the replica reads what is revoked
//     and suspended into a new [List], which never changes. The replica that took the order does so
//     at once (sync.go, list.go).
//  3. Every request is checked against the current List, with no lock and no query. A cached session
//     whose lease is in the List is dropped, and a suspended caller is refused. A mint cannot slip
//     past, because the store takes a new lease only from a replica that has the latest generation.
//  4. The old List's Replaced channel is closed. That wakes every Watch stream, which sends a new
//     session or tells its agent to drop the old one. Relayed calls check the List as they run.
//  5. Copies of the session may still exist, so it is stopped at the cloud too. Some clouds can only
//     deny sessions, by a policy on their role (deny.go). Others can end each session (end.go). The
//     store holds what is owed, so any replica can finish it after a crash. The reply to credctl waits
//     a while for this step, and says what is left to do by hand (outcome.go).
//
// The package also removes what expired sessions leave behind at the cloud (sweep.go).
package revocation

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/lockout"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// cloudCallsAtOnce is how many roles or Credentials are worked on at the same time.
	cloudCallsAtOnce = 8
	// policyTimeout bounds the calls that write one policy.
	policyTimeout = 8 * time.Second
	// These are the pauses before work at the cloud is tried again.
	retryFailed  = 10 * time.Second
	retryRefused = 5 * time.Minute
	// pollsPerRound is how rarely a replica looks for work that is due at the cloud.
	pollsPerRound = 8

	// ClockAllowance is the most that the cloud's clock can be behind ours, with mints still working.
	// A lease must be kept for this long after it has expired, since deny policies are made from leases.
	ClockAllowance = 6 * time.Minute
)

// Options are what a Service works with.
type Options struct {
	Store       *store.Store
	StoreStatus *storestatus.Status
	// Poll is how often the store is asked for other replicas' orders.
	Poll time.Duration
	// CloudTimeout bounds a sweep. Ending one Credential's sessions, which an operator waits for, has half of it.
	CloudTimeout time.Duration

	Documents *snapshot.Loader
	Providers map[string]provider.Provider
	Logins    *lockout.Logins

	Recorder *record.Recorder
	Tasks    *background.Group
	Logger   *slog.Logger
	Metrics  promauto.Factory
}

// A Service is one replica's part in revoking. It is safe for concurrent use.
type Service struct {
	opts        Options
	cloudWrites *prometheus.CounterVec

	syncing chan struct{} // held during a sync
	latest  atomic.Pointer[List]
}

// New reads what is revoked and suspended. It fails if the store cannot be read.
func New(ctx context.Context, opts Options) (*Service, error) {
	s := &Service{opts: opts, syncing: make(chan struct{}, 1)}
	started := time.Now()
	first, err := s.readList(ctx, nil)
	if err != nil {
		return nil, err
	}
	s.latest.Store(first)
	opts.StoreStatus.Synced(started)

	opts.Metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "suspensions", Help: "Suspensions in force."},
		func() float64 { return float64(len(s.Latest().suspensions)) })
	s.cloudWrites = opts.Metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "deny_policy_writes_total",
		Help: "Attempts to end sessions or change a deny policy at the cloud, by ok or failed.",
	}, []string{"result"})
	s.cloudWrites.WithLabelValues("failed") // An alert misses the first increase unless the counter starts at zero.
	return s, nil
}

// Run polls the store and does the work that is owed at the cloud, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	round := pollsPerRound * s.opts.Poll
	var loops sync.WaitGroup
	loops.Go(func() { retry.Every(ctx, s.opts.Poll, func() { _ = s.Sync(ctx) }) }) // It logs its own failures.
	loops.Go(func() { retry.Every(ctx, round, func() { s.writeDuePolicies(ctx) }) })
	loops.Go(func() { retry.Every(ctx, round, func() { s.sweepDue(ctx) }) })
	loops.Go(func() { s.keepEnding(ctx) })
	loops.Wait()
}

// recordCloudWrite counts and audits an attempt to stop sessions at the cloud.
func (s *Service) recordCloudWrite(line audit.Entry) {
	result := "ok"
	if line.Verdict != audit.Allow {
		result = "failed"
	}
	s.cloudWrites.WithLabelValues(result).Inc()
	_ = s.opts.Recorder.Log.Write(line) // Sessions are stopped even while the log cannot be written.
}

// inParallel calls do for each item, a few at a time, and waits for all.
func inParallel[T any](items []T, do func(i int, item T)) {
	var group errgroup.Group
	group.SetLimit(cloudCallsAtOnce)
	for i, item := range items {
		group.Go(func() error {
			do(i, item)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}
