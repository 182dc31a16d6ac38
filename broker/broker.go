// Package broker is the issuing path: authenticate, authorize, mint or reuse,
// record, return. It knows nothing of gRPC. Start at [Broker.Issue].
//
// The package serves credbroker's own commands. Controllers import client.
package broker

import (
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/broker/internal/aws"
	"github.com/credbroker/credbroker/broker/internal/dirsource"
	"github.com/credbroker/credbroker/broker/internal/envsource"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/ref"
)

// providers lists the clouds, by the name of their field in a Credential.
func providers(opts Options) map[string]provider.Provider {
	return map[string]provider.Provider{
		"aws": aws.New(opts.Dial, opts.Getenv),
	}
}

// A source reads the root that a Credential names.
type source interface {
	Read(ref.Ref, []root.Field) (root.Root, error)
}

// Options configure a Broker.
type Options struct {
	// Config is the directory of documents.
	Config string
	// EnvPrefix is what every envRef must begin with.
	EnvPrefix  string
	SecretsDir string
	// TenantRate is the calls a second that one tenant may cause upstream. Zero is no limit.
	TenantRate float64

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
	sessions *cache
	tenants  *limit.Table[string]

	state   atomic.Pointer[state]
	refused atomic.Pointer[config.Invalid] // the errors of the last reload
	loading sync.Mutex
	loader  *loader
}

// New loads the documents, and fails if any is invalid.
func New(opts Options) (*Broker, error) {
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	b := &Broker{
		audit: opts.Audit, logger: opts.Logger, loader: newLoader(opts),
		sources: map[ref.Kind]source{
			ref.Env:    envsource.Source(opts.Getenv),
			ref.Secret: dirsource.Source(opts.SecretsDir),
		},
		tenants: limit.NewTable[string](opts.TenantRate, tenantBurst),
	}
	var report config.Report
	first := b.loader.load(nil, true, &report)
	if err := report.Err(); err != nil {
		return nil, err
	}
	b.sessions = newCache()
	b.metrics = newMetrics(b, opts.Metrics)
	b.adopt(first, &report)
	return b, nil
}

// Ready says why nothing can be issued at present, or returns nil.
func (b *Broker) Ready() error { return b.audit.Err() }

// Close stops the mints that are under way, and waits for them.
func (b *Broker) Close() { b.sessions.close() }
