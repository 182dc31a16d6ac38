// Package placeholders holds the keys that placeholders are derived from, and finds the Credential of a placeholder.
//
// The first key and a Credential's first version give the placeholder that operators are told. Every pair of
// a key and a version is accepted, so that either can be replaced with no outage.
package placeholders

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/secret"
)

// rereadAfter is how long the keys are used before their file is read again.
const rereadAfter = time.Second

var errNoKey = fault.New(fault.SourceUnavailable,
	"the broker has no key for placeholders; start every replica with the same --placeholder-key-file")

// An Index is safe for concurrent use.
type Index struct {
	keyFile   string
	documents *snapshot.Loader
	logger    *slog.Logger

	mu         sync.Mutex
	keys       []secret.Value
	readAt     time.Time
	fileBroken bool
	// owners is by id. It is nil until a placeholder is looked up, so a broker that sees none pays nothing.
	owners map[string]owner
}

type owner struct {
	entry       *snapshot.Entry
	placeholder placeholder.Placeholder
}

// New reads the keys. With no key file, every use of the Index fails with an error that asks for one.
func New(keyFile string, documents *snapshot.Loader, logger *slog.Logger) (*Index, error) {
	x := &Index{keyFile: keyFile, documents: documents, logger: logger, readAt: time.Now()}
	if keyFile == "" {
		return x, nil
	}
	documents.OnChange(x.follow)
	var err error
	x.keys, err = readKeys(keyFile)
	return x, err
}

// Run reads the keys again at each interval until ctx ends, so that an idle replica also logs a change or a fault.
func (x *Index) Run(ctx context.Context, interval time.Duration) {
	if x.keyFile == "" {
		return
	}
	retry.Every(ctx, interval, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.refreshKeys()
	})
}

// Current returns the placeholder that a platform should be given for a Credential.
func (x *Index) Current(doc *config.Credential) (placeholder.Placeholder, error) {
	if x.keyFile == "" {
		return placeholder.Placeholder{}, errNoKey
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.refreshKeys()
	return placeholder.New(x.keys[0], doc.Tenant, doc.Name, doc.PlaceholderVersions()[0]), nil
}

// Find returns the placeholder that has an id, and its Credential. The entry is nil if there is none.
// An id proves nothing: the caller must verify the rest of the placeholder.
func (x *Index) Find(id string) (*snapshot.Entry, placeholder.Placeholder, error) {
	if x.keyFile == "" {
		return nil, placeholder.Placeholder{}, errNoKey
	}
	found, ok := x.ownerOf(id)
	if !ok {
		return nil, placeholder.Placeholder{}, nil
	}
	return found.entry, found.placeholder, nil
}

func (x *Index) ownerOf(id string) (_ owner, ok bool) {
	x.documents.Current().AwaitListeners() // So owners is no older than the documents that the request goes by.
	x.mu.Lock()
	defer x.mu.Unlock()
	x.refreshKeys()
	if x.owners == nil {
		state := x.documents.Current()
		x.owners = make(map[string]owner, state.Len())
		for entry := range state.Entries("") {
			maps.Insert(x.owners, x.ownersOf(entry))
		}
	}
	found, ok := x.owners[id]
	return found, ok
}

// follow keeps owners up to date. It does no harm if owners was made from the new State already.
func (x *Index) follow(_ *snapshot.State, delta snapshot.Delta) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.owners == nil {
		return
	}
	for _, entry := range delta.Removed {
		for id := range x.ownersOf(entry) {
			delete(x.owners, id)
		}
	}
	for _, entry := range delta.Added {
		maps.Insert(x.owners, x.ownersOf(entry))
	}
}

// ownersOf returns each placeholder of a Credential, by id. It needs x.mu.
func (x *Index) ownersOf(entry *snapshot.Entry) iter.Seq2[string, owner] {
	return func(yield func(string, owner) bool) {
		for _, version := range entry.Doc.PlaceholderVersions() {
			for _, key := range x.keys {
				p := placeholder.New(key, entry.Doc.Tenant, entry.Doc.Name, version)
				if !yield(p.ID(), owner{entry, p}) {
					return
				}
			}
		}
	}
}

// refreshKeys reads the file again if that is due. A file that has gone bad leaves the last good keys in use.
func (x *Index) refreshKeys() {
	if time.Since(x.readAt) < rereadAfter {
		return
	}
	keys, err := readKeys(x.keyFile)
	if err != nil && !x.fileBroken {
		x.logger.Warn("the placeholder keys cannot be read; the last good ones stay in use", "error", err)
	}
	x.readAt, x.fileBroken = time.Now(), err != nil
	same := slices.EqualFunc(keys, x.keys, func(a, b secret.Value) bool { return a.Reveal() == b.Reveal() })
	if err == nil && !same {
		x.logger.Info("the placeholder keys have changed", "keys", len(keys))
		x.keys, x.owners = keys, nil
	}
}
