// Package sessions gives each caller a session of its own, from the cache or from a new mint.
//
// [Cache.Get] returns the cached session while it is fresh, its root is unchanged and its lease is
// not revoked (cache.go). Otherwise it starts a mint, which all requests of that caller share, and
// which goes on if they hang up. A mint reads the root and calls the provider (mint.go). Its session
// is stored as a lease before anyone gets it, so that it can be revoked (lease.go). A session is
// renewed only when it is asked for, so an idle caller costs nothing.
//
// Where a server allows only so many sessions, the callers of a Credential share one, each under its own lease
// (kept.go), and the cache logs it out (logout.go).
//
// The package authorizes nothing. It takes a Grant, which only the policy can make.
package sessions

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/maypok86/otter/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/lockout"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/quota"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	maxSessions = 500_000
	// lastMoments is the end of a session's life, in which it is of no use to anyone.
	lastMoments = 30 * time.Second
	// refreshWindow is the end of a session's life in which SDKs refresh on every call, and a minute to spare.
	refreshWindow = 16 * time.Minute
)

// Options are what a Cache works with.
type Options struct {
	Store       *store.Store
	StoreStatus *storestatus.Status
	Revocations *revocation.Service
	Documents   *snapshot.Loader
	Logins      *lockout.Logins
	// TenantRate is the calls a second that one tenant may cause upstream. Zero is no limit.
	TenantRate float64
	// CloudTimeout is how long a cloud may take for a mint.
	CloudTimeout time.Duration
	// Retention is how long a lease is kept after it has expired. Old leases are deleted every PruneEvery.
	Retention, PruneEvery time.Duration

	Recorder *record.Recorder
	Tasks    *background.Group
	Logger   *slog.Logger
	Metrics  promauto.Factory
}

// A Cache holds one replica's sessions. It is safe for concurrent use.
type Cache struct {
	opts       Options
	slots      limit.Cache[slotKey, *slot]
	tenantRate *limit.Table[string]
	leaseQuota *quota.Quota
	upstream   *prometheus.HistogramVec
	kept       *keptSessions
	// untidy wakes keepTidy.
	untidy chan struct{}
}

// New returns an empty Cache. Close it after its tasks have stopped.
func New(opts Options) *Cache {
	c := &Cache{
		opts: opts, tenantRate: limit.NewTable[string](opts.TenantRate, tenantBurst),
		kept: newKeptSessions(), untidy: make(chan struct{}, 1),
	}
	c.slots = otter.Must(&otter.Options[slotKey, *slot]{
		MaximumSize: maxSessions, ExpiryCalculator: otter.ExpiryCreating[slotKey, *slot](2 * c.longestMint()),
	})
	c.leaseQuota = quota.New(c.trimLeases)
	opts.Metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cached_sessions", Help: "Pairs of caller and Credential in the cache.",
	}, func() float64 { return float64(c.slots.EstimatedSize()) })
	c.upstream = opts.Metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name: "upstream_call_duration_seconds", Help: "Calls to a cloud, by OK or the reason of their failure.",
	}, []string{"provider", "result"})
	return c
}

// Run deletes old leases and logs shared sessions out, until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	c.opts.Tasks.Go(c.keepTidy)
	retry.Every(ctx, c.opts.PruneEvery, func() { c.prune(ctx) })
}

// Close logs the shared sessions out, and stops the cache's own goroutines.
func (c *Cache) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	c.logOutAll(ctx, func(*kept) string { return "the broker is stopping" })
	c.slots.StopAllGoroutines()
}

// A Session is a provider's session, and what the broker knows about it.
type Session struct {
	*provider.Session
	RootVersion root.Version
	// LeaseID is empty if the session was not minted for the cache.
	LeaseID string
	RenewAt time.Time

	kept *kept // nil unless callers share it
}

// Describe adds the session to an audit line.
func (s *Session) Describe(line *audit.Entry) {
	line.AccessKeyID, line.SessionName, line.Expiry = s.KeyID, s.Name, s.Expires
	line.RootVersion, line.LeaseID = s.RootVersion.String(), s.LeaseID
}

func (s *Session) usable() bool {
	return s != nil && time.Until(s.Expires) > lastMoments && !s.isRetired()
}

// renewalTime is about half-way through a session's life, and before the refresh
// window. A session that is too short for that is still reused, so that it
// causes no loop of mints.
func renewalTime(expires time.Time) time.Time {
	life := time.Until(expires)
	half := time.Duration(float64(life) * (0.45 + 0.1*rand.Float64())) //nolint:gosec // Jitter.
	return expires.Add(max(min(half, life-refreshWindow), life/5) - life)
}
