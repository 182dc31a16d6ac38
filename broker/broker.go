// Package broker is the issuing path: authenticate, authorize, mint or reuse,
// record, return. It knows nothing of gRPC. Start at [Broker.Issue].
//
// The package serves credbroker's own commands. Controllers import client.
package broker

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/source/dirsource"
	"github.com/credbroker/credbroker/broker/internal/source/envsource"
	"github.com/credbroker/credbroker/broker/internal/source/kubesource"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/store"
)

// A source reads the root that a Credential names.
type source interface {
	Read(*config.Credential, []root.Field) (root.Root, error)
}

// Options configure a Broker.
type Options struct {
	// Config is the directory of documents, and CRDNamespace where they are as
	// custom resources. Either may be empty.
	Config, CRDNamespace string
	// Cluster is the broker's own, or nil. Secrets are read from it unless there is a SecretsDir.
	Cluster *kube.Client
	// AnySecretType serves a Secret of the wrong type, with a warning.
	AnySecretType bool
	// EnvPrefix is what every envRef must begin with.
	EnvPrefix  string
	SecretsDir string
	// TenantRate is the calls a second that one tenant may cause upstream. Zero is no limit.
	TenantRate float64

	Store *store.Store
	// StorePoll is how often the store is asked for other replicas' revocations.
	StorePoll time.Duration
	// StoreGrace is how long cached sessions are served while the store is away.
	StoreGrace time.Duration
	// Retention is how long a lease is kept after it has expired.
	Retention time.Duration

	Audit   *audit.Log
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	// Getenv and Dial default to the system's.
	Getenv func(string) string
	Dial   outbound.DialFunc
}

// A Broker is safe for concurrent use.
type Broker struct {
	audit    *audit.Log
	logger   *slog.Logger
	metrics  *metrics
	sources  map[ref.Kind]source
	sessions cache
	tenants  *limit.Table[string]

	store           *store.Store
	grace           time.Duration
	news            news
	writes          writeHealth
	poll, retention time.Duration
	http            *http.Client

	leaseQuota, bootQuota quota
	tenantLeases          int

	life       context.Context //nolint:containedctx // Mints outlive the requests that start them.
	end        context.CancelFunc
	background sync.WaitGroup

	state   atomic.Pointer[state]
	refused atomic.Pointer[config.Invalid] // the errors of the last reload
	loading sync.Mutex
	loader  *loader

	resources *resources         // nil with no CRDNamespace
	secrets   *kubesource.Source // nil unless Secrets come from the API
	// secretsChanged is closed and replaced when one of those has changed.
	secretsChanged atomic.Pointer[chan struct{}]
}

// New loads the documents and what the store says is revoked. If a document is
// invalid, the error is a config.Invalid.
func New(ctx context.Context, opts Options) (*Broker, error) {
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	b := &Broker{
		audit: opts.Audit, logger: opts.Logger, loader: newLoader(opts), store: opts.Store, grace: opts.StoreGrace, poll: opts.StorePoll,
		retention: opts.Retention, http: outbound.Client(nil, opts.Dial),
		sources: map[ref.Kind]source{
			ref.Env:    envsource.Source(opts.Getenv),
			ref.Secret: dirsource.Source(opts.SecretsDir),
		},
		tenants: limit.NewTable[string](opts.TenantRate, tenantBurst),
	}
	b.secretsChanged.Store(new(make(chan struct{})))
	if opts.Cluster != nil && opts.SecretsDir == "" {
		b.secrets = kubesource.New(opts.Cluster, !opts.AnySecretType, func() { close(*b.secretsChanged.Swap(new(make(chan struct{})))) })
		b.sources[ref.Secret] = b.secrets
	}
	if opts.CRDNamespace != "" {
		var err error
		if b.resources, err = listResources(ctx, opts.Cluster, opts.CRDNamespace); err != nil {
			return nil, err
		}
	}
	var report config.Report
	first := b.loader.load(&state{}, b.resources.snapshot(), true, &report)
	if err := report.Err(); err != nil {
		return nil, err
	}
	b.news.turn = make(chan struct{}, 1)
	if err := b.sync(ctx); err != nil {
		return nil, fmt.Errorf("reading the database: %w", err)
	}
	b.writes.turn = make(chan struct{}, 1)
	b.writes.latest.Store(&writeCheck{started: time.Now()}) // Opening the store has written to it.
	b.tenantLeases = leaseLimit(opts.TenantRate)
	b.leaseQuota.trim, b.bootQuota.trim = b.trimLeases, b.store.TrimStaged
	b.sessions = newCache()
	b.metrics = newMetrics(b, opts.Metrics)
	b.adopt(first, &report)

	b.life, b.end = context.WithCancel(context.WithoutCancel(ctx))
	b.every(opts.StorePoll, func() { _ = b.sync(b.life) }) // It logs for itself.
	b.every(max(opts.StorePoll, time.Second), b.checkWritesIfDue)
	b.every(8*opts.StorePoll, b.enforceDue)
	b.every(8*opts.StorePoll, b.sweepDue)
	b.every(8*opts.StorePoll, b.sweepStaged)
	b.background.Go(b.endRevoked)
	b.every(min(240*opts.StorePoll, max(opts.Retention, 8*opts.StorePoll)), func() { b.prune(opts.Retention) })
	if b.resources != nil {
		b.followResources()
	}
	return b, nil
}

// Ready says why nothing can be issued at present, or returns nil.
func (b *Broker) Ready() error {
	if _, err := b.controls(); err != nil {
		return err
	}
	return b.audit.Err()
}

// Close stops the work that is under way, and waits for it. It leaves the store open.
func (b *Broker) Close() {
	b.end()
	b.background.Wait()
	if b.secrets != nil {
		b.secrets.Close()
	}
	b.sessions.StopAllGoroutines()
}

func (b *Broker) every(d time.Duration, do func()) {
	b.background.Go(func() {
		for sleep(b.life, d) {
			do()
		}
	})
}
