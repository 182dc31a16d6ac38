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
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/root"
	sources "github.com/credbroker/credbroker/broker/internal/source"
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

// A secretSource can also read any one key of a Secret, and follow a namespace.
type secretSource interface {
	source
	ReadKey(ctx context.Context, from ref.Ref, key string) (value secret.Value, secretType string, err error)
	Follow(context.Context, sources.Subscriber)
}

// SecretType is the type of a Secret that holds a root.
const SecretType = kubesource.Type

// mostRead and mostFailed bound the work of one ReadNew.
const mostRead, mostFailed = 1000, 20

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
	inForce  map[*Handle]bool
	unread   []*Handle              // those that have come into force since the last ReadNew
	users    map[ref.Ref]int        // how many handles in force name each Secret of the API
	watchers *btree.BTreeG[*Handle] // the handles that have read a Secret of the API, in order of bySecret
}

func bySecret(a, b *Handle) bool {
	x, y := a.doc.Source, b.doc.Source
	return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), cmp.Compare(a.serial, b.serial)) < 0
}

// New returns an empty Cache. Close it after its tasks have stopped.
func New(opts Options) *Cache {
	c := &Cache{
		env: envsource.Source(opts.Getenv), secrets: dirsource.Source(opts.SecretsDir),
		tasks: opts.Tasks, logger: opts.Logger, watchers: btree.NewBTreeGOptions(bySecret, btree.Options{NoLocks: true}),
		inForce: map[*Handle]bool{}, users: map[ref.Ref]int{},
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

// Hold notes that a handle is in force.
func (c *Cache) Hold(h *Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inForce[h] = true
	if len(c.unread) < mostRead {
		c.unread = append(c.unread, h)
	}
	if h.Watched() {
		c.users[h.doc.Source]++
	}
}

// Release undoes Hold. A Secret that no handle in force names is no longer watched.
func (c *Cache) Release(h *Handle) {
	c.mu.Lock()
	delete(c.inForce, h)
	if h.Watched() {
		c.users[h.doc.Source]--
	}
	c.mu.Unlock()
	c.unwatchUnlessHeld(h)
}

// unwatchUnlessHeld also follows each read, since a request may still read through a handle that was released.
func (c *Cache) unwatchUnlessHeld(h *Handle) {
	if !h.Watched() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inForce[h] {
		return
	}
	name := h.doc.Source
	h.invalidations.Add(1) // It will hear of no more changes.
	c.watchers.Delete(h)
	if c.users[name] == 0 {
		delete(c.users, name)
		c.cluster.Forget(name)
	}
}

// watch makes the next change of a handle's Secret invalidate the handle.
func (c *Cache) watch(h *Handle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchers.Set(h)
}

func (c *Cache) secretChanged(name ref.Ref) {
	var handles []*Handle
	c.mu.Lock()
	c.watchers.Ascend(&Handle{doc: &config.Credential{Source: name}}, func(h *Handle) bool {
		if h.doc.Source == name {
			handles = append(handles, h)
		}
		return h.doc.Source == name
	})
	c.mu.Unlock()
	for _, h := range handles {
		h.invalidations.Add(1)
		h.signalChange()
	}
}

func (c *Cache) handles() []*Handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.inForce))
}

// takeUnread returns new handles that are in force and have never read their source, each once.
func (c *Cache) takeUnread() []*Handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	unread := c.unread
	c.unread = nil
	return slices.DeleteFunc(unread, func(h *Handle) bool { return !c.inForce[h] || h.latest.Load() != nil })
}

// ReadNew reads some sources that were never read, so that a missing one is in the log
// before a controller needs it.
func (c *Cache) ReadNew(ctx context.Context) {
	failed := 0
	for _, h := range c.takeUnread() {
		if _, err := h.Read(ctx); err != nil {
			failed++
		}
		if failed == mostFailed {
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
