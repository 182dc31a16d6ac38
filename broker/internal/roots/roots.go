// Package roots is the only reader of sources: the environment, a directory of mounted Secrets,
// and the Kubernetes API.
//
// Each Credential has a [Handle]. A request asks it only for the root's version, to see whether a
// cached session is still good. While that answer is fresh, it comes from memory with no lock.
// The root itself is never cached: a mint reads it afresh.
//
// The API server reports changes, so the version of its Secrets is good until it reports one. Other
// versions are good for a second, and are refreshed in the background while requests keep coming.
// There are no timers, so a Credential that nobody uses costs nothing. A source that keeps failing
// is read again only after a pause.
package roots

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/source/dirsource"
	"github.com/credbroker/credbroker/broker/internal/source/envsource"
	"github.com/credbroker/credbroker/broker/internal/source/kubesource"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

// A source reads the root that a Credential names.
type source interface {
	Read(context.Context, *config.Credential, []root.Field) (root.Root, error)
}

// A secretSource can also read any one key of a Secret.
type secretSource interface {
	source
	ReadKey(ctx context.Context, from ref.Ref, key string) (value secret.Value, secretType string, err error)
}

// SecretType is the type of a Secret that holds a root.
const SecretType = kubesource.Type

// Options configure a Cache.
type Options struct {
	Getenv func(string) string
	// Secrets come from SecretsDir. If that is empty, they come from Cluster, which may be nil.
	SecretsDir string
	Cluster    *kube.Client
	// AnySecretType serves a Secret of the wrong type, with a warning.
	AnySecretType bool

	Tasks   *background.Group
	Logger  *slog.Logger
	Metrics promauto.Factory
}

// A Cache stands in front of all sources. It is safe for concurrent use.
type Cache struct {
	env     source
	secrets secretSource
	cluster *kubesource.Source // nil unless Secrets come from the API
	tasks   *background.Group
	logger  *slog.Logger

	mu       sync.Mutex
	inForce  []*Handle
	watchers map[ref.Ref]map[*Handle]bool // the handles that have read each Secret of the API
}

// New returns an empty Cache. Close it after its tasks have stopped.
func New(opts Options) *Cache {
	c := &Cache{
		env: envsource.Source(opts.Getenv), secrets: dirsource.Source(opts.SecretsDir),
		tasks: opts.Tasks, logger: opts.Logger, watchers: map[ref.Ref]map[*Handle]bool{},
	}
	if opts.Cluster != nil && opts.SecretsDir == "" {
		c.cluster = kubesource.New(opts.Cluster, !opts.AnySecretType, c.secretChanged)
		c.secrets = c.cluster
	}
	opts.Metrics.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "secrets_of_wrong_type", Help: "Credentials whose Secret has the wrong type.",
	}, c.countWrongTypes)
	c.registerAges(opts.Metrics)
	return c
}

// Close ends the watches of Secrets.
func (c *Cache) Close() {
	if c.cluster != nil {
		c.cluster.Close()
	}
}

// Retain names the handles that are in force. Secrets that none of them uses are no longer watched.
func (c *Cache) Retain(handles []*Handle) {
	c.mu.Lock()
	c.inForce = handles
	c.mu.Unlock()
	if c.cluster == nil {
		return
	}
	docs, kept := make([]*config.Credential, len(handles)), make(map[*Handle]bool, len(handles))
	for i, h := range handles {
		docs[i], kept[h] = h.doc, true
	}
	c.cluster.Retain(docs)

	c.mu.Lock()
	defer c.mu.Unlock()
	for name, watchers := range c.watchers {
		for h := range watchers {
			if !kept[h] {
				h.invalidations.Add(1) // It will hear of no more changes.
				delete(watchers, h)
			}
		}
		if len(watchers) == 0 {
			delete(c.watchers, name)
		}
	}
}

// watch makes the next change of a handle's Secret invalidate the handle.
func (c *Cache) watch(h *Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers[h.doc.Source] == nil {
		c.watchers[h.doc.Source] = map[*Handle]bool{}
	}
	c.watchers[h.doc.Source][h] = true
}

func (c *Cache) secretChanged(name ref.Ref) {
	c.mu.Lock()
	handles := slices.Collect(maps.Keys(c.watchers[name]))
	c.mu.Unlock()
	for _, h := range handles {
		h.invalidations.Add(1)
		h.signalChange()
	}
}

func (c *Cache) handles() []*Handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inForce
}

// ReadNew reads some sources that were never read, so that a missing one is in the log
// before a controller needs it.
func (c *Cache) ReadNew(ctx context.Context) {
	const mostRead, mostFailed = 1000, 20
	read, failed := 0, 0
	for _, h := range c.handles() {
		if h.latest.Load() != nil {
			continue
		}
		read++
		if _, err := h.Read(ctx); err != nil {
			failed++
		}
		if read == mostRead || failed == mostFailed {
			return
		}
	}
}

// ReadKey reads one key of a Secret byte for byte, and keeps nothing. A mounted Secret has no type.
func (c *Cache) ReadKey(ctx context.Context, from ref.Ref, key string) (_ secret.Value, secretType string, _ error) {
	return c.secrets.ReadKey(ctx, from, key)
}

// FailingWatches counts the Secrets that are served as they were last seen.
func (c *Cache) FailingWatches() int {
	if c.cluster == nil {
		return 0
	}
	return c.cluster.Stale()
}

func (c *Cache) countWrongTypes() (n float64) {
	for _, h := range c.handles() {
		if h.Last().WrongType != nil {
			n++
		}
	}
	return n
}
