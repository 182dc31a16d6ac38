package roots

import (
	"context"

	sources "github.com/credbroker/credbroker/broker/internal/source"
)

// Follow reports the Secrets of a namespace until ctx ends. One namespace takes one Follow at a time. The
// Credentials that templates yield from them can be read until Forget, also between one Follow and the next.
func (c *Cache) Follow(ctx context.Context, to sources.Subscriber) { c.secrets.Follow(ctx, to) }

// Forget drops what Follow has kept of a namespace. Call it after Follow has returned.
func (c *Cache) Forget(namespace string) {
	if c.cluster != nil {
		c.cluster.ForgetNamespace(namespace)
	}
}

// FromAPI reports whether Secrets come from the API server. Only then do they have labels and annotations, and
// only then does Follow report a change of their data.
func (c *Cache) FromAPI() bool { return c.cluster != nil }
