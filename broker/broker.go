// Package broker is the issuing path: authenticate, authorize, mint or reuse,
// record, return. It knows nothing of gRPC. Start at [Broker.Issue].
//
// Each other job is a package under internal, which owns its state and its loop:
//
//   - snapshot turns documents into an immutable state, and reloads them;
//   - resources follows custom resources, and writes their conditions;
//   - templates yields a Credential for each Secret that a template selects;
//   - roots reads the long-lived keys from their sources;
//   - placeholders finds the Credential that a placeholder stands for;
//   - sessions caches, mints and leases;
//   - revocation takes sessions back, and suspends callers;
//   - staging keeps machines' boot data, which launch finds in relayed requests;
//   - record writes audit lines, and storestatus knows whether the database works.
//
// The package serves credbroker's own commands. Controllers import client.
package broker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/lockout"
	"github.com/credbroker/credbroker/broker/internal/placeholders"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/resources"
	"github.com/credbroker/credbroker/broker/internal/revocation"
	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/staging"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/broker/internal/templates"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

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
	// PlaceholderKeyFile has the keys that placeholders are derived from. Without it, there are no placeholders.
	PlaceholderKeyFile string
	// TenantRate is the calls a second that one tenant may cause upstream. Zero is no limit.
	TenantRate float64
	// CloudTimeout is how long a cloud may take for a mint. Zero is 20 seconds.
	CloudTimeout time.Duration

	Store *store.Store
	// StorePoll is how often the store is asked for other replicas' revocations.
	StorePoll time.Duration
	// StoreGrace is how long cached sessions are served while the store is unavailable.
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
	documents    *snapshot.Loader
	roots        *roots.Cache
	templates    *templates.Runner
	placeholders *placeholders.Index
	sessions     *sessions.Cache
	revocations  *revocation.Service
	staging      *staging.Service
	recorder     *record.Recorder
	store        *store.Store
	storeStatus  *storestatus.Status
	tasks        *background.Group
	metrics      *metrics
}

// New loads the documents and what the store says is revoked. If a document is
// invalid, the error is a config.Invalid.
func New(ctx context.Context, opts Options) (*Broker, error) {
	if opts.Getenv == nil {
		opts.Getenv = os.Getenv
	}
	var mirror *resources.Mirror
	if opts.CRDNamespace != "" {
		var err error
		mirror, err = resources.NewMirror(ctx, opts.Cluster, opts.CRDNamespace, opts.Logger)
		if err != nil {
			return nil, err
		}
	}
	b := &Broker{store: opts.Store, tasks: background.New(ctx)}
	if err := b.assemble(ctx, opts, mirror); err != nil {
		b.tasks.Stop()
		return nil, err
	}

	b.tasks.Go(b.storeStatus.Run)
	b.tasks.Go(b.templates.Run)
	b.templates.AwaitStart(ctx) // What follows would take a Credential that is yet to come for one that has gone.
	b.tasks.Go(b.revocations.Run)
	b.tasks.Go(b.sessions.Run)
	b.tasks.Go(b.staging.Run)
	b.tasks.Go(func(ctx context.Context) { b.placeholders.Run(ctx, 40*opts.StorePoll) })
	if mirror != nil {
		reporter := resources.NewReporter(mirror, b.documents, b.templates, b.sessions, b.recorder, b.tasks)
		b.tasks.Go(func(ctx context.Context) { mirror.Run(ctx, b.documents) })
		b.tasks.Go(reporter.Run)
	}
	return b, nil
}

// assemble makes the parts, each from those before it, and starts none. The mirror may be nil.
func (b *Broker) assemble(ctx context.Context, opts Options, mirror *resources.Mirror) (err error) {
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_", opts.Metrics))
	clouds := newProviders(opts)
	cloudTimeout := cmp.Or(opts.CloudTimeout, outbound.DefaultCloudTimeout)
	logins := lockout.New(cloudTimeout) // All Credentials share it, and it outlasts their documents.

	b.roots = roots.New(roots.Options{
		Getenv: opts.Getenv, SecretsDir: opts.SecretsDir, Cluster: opts.Cluster, AnySecretType: opts.AnySecretType,
		Tasks: b.tasks, Logger: opts.Logger, Metrics: factory,
	})
	documents := snapshot.Options{
		Dir: opts.Config, EnvPrefix: opts.EnvPrefix, Providers: clouds, Roots: b.roots,
		Cluster: opts.Cluster, Dial: opts.Dial, Logger: opts.Logger, Metrics: factory,
	}
	if mirror != nil {
		documents.Resources = mirror.TakeChange().Put
	}
	b.documents, err = snapshot.Load(documents)
	if err != nil {
		return err
	}
	b.placeholders, err = placeholders.New(opts.PlaceholderKeyFile, b.documents, opts.Logger)
	if err != nil {
		return err
	}
	b.templates = templates.New(b.documents, b.roots, opts.Logger, factory)
	b.recorder = record.New(opts.Audit, opts.Logger, factory)
	b.storeStatus = storestatus.New(storestatus.Options{
		Store: opts.Store, Poll: opts.StorePoll, Grace: opts.StoreGrace,
		Tasks: b.tasks, Logger: opts.Logger, Metrics: factory,
	})
	b.revocations, err = revocation.New(ctx, revocation.Options{
		Store: opts.Store, StoreStatus: b.storeStatus, Poll: opts.StorePoll,
		Documents: b.documents, Providers: clouds, Logins: logins, CloudTimeout: cloudTimeout,
		Recorder: b.recorder, Tasks: b.tasks, Logger: opts.Logger, Metrics: factory,
	})
	if err != nil {
		return fmt.Errorf("reading the database: %w", err)
	}
	sweepEvery := 8 * opts.StorePoll
	b.sessions = sessions.New(sessions.Options{
		Store: opts.Store, StoreStatus: b.storeStatus, Revocations: b.revocations, Documents: b.documents, Logins: logins,
		TenantRate: opts.TenantRate, CloudTimeout: cloudTimeout, Retention: opts.Retention,
		PruneEvery: min(30*sweepEvery, max(opts.Retention, sweepEvery)),
		Recorder:   b.recorder, Tasks: b.tasks, Logger: opts.Logger, Metrics: factory,
	})
	b.staging = staging.New(staging.Options{
		Store: opts.Store, Retention: opts.Retention, SweepEvery: sweepEvery,
		Documents: b.documents, Placeholders: b.placeholders, Roots: b.roots, Sessions: b.sessions,
		Revocations: b.revocations, Dial: opts.Dial,
		Recorder: b.recorder, Tasks: b.tasks, Logger: opts.Logger, Metrics: factory,
	})
	b.metrics = newMetrics(factory, b.roots, mirror)
	return nil
}

// Check reads the documents as the server would, and touches no root and no
// network. If it reports an error, the Policy is good for nothing.
func Check(dir, envPrefix string, report *config.Report) (*config.Set, *authz.Policy) {
	return snapshot.Check(snapshot.Options{Dir: dir, EnvPrefix: envPrefix, Providers: newProviders(Options{})}, report)
}

// Follow reloads the documents whenever they change, until ctx ends.
func (b *Broker) Follow(ctx context.Context) { b.documents.Run(ctx) }

// Reload reads every document again. If any is invalid, the last good set stays in force.
func (b *Broker) Reload() { b.documents.Reload() }

// Ready says why nothing can be issued at present, or returns nil.
func (b *Broker) Ready() error {
	if err := b.storeStatus.CheckGrace(); err != nil {
		return err
	}
	if err := b.templates.Ready(); err != nil {
		return err
	}
	return b.recorder.Log.Err()
}

// Close stops the work that is under way, and waits for it. It leaves the store open.
func (b *Broker) Close() {
	b.tasks.Stop()
	b.roots.Close()
	b.sessions.Close()
}
