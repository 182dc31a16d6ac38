package openstack

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/secret"
)

// maxHeld bounds the memory of heldTokens to some tens of megabytes.
const maxHeld = 100_000

// heldTokens are those that this replica got for a root that is an application
// credential. Revoking one takes the token itself, which the database must not have.
type heldTokens struct {
	mu    sync.Mutex
	byKey map[string]*heldToken
	queue []*heldToken // oldest first
}

type heldToken struct {
	keyID    string
	keystone keystone // The document may come to name another.
	value    secret.Value
	expires  time.Time
	hasRules bool

	turn    chan struct{} // guards the rest
	settled bool
	outcome error
}

func (h *heldTokens) add(keyID string, t *token) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for len(h.queue) > 0 && (len(h.queue) >= maxHeld || time.Since(h.queue[0].expires) > time.Minute) {
		delete(h.byKey, h.queue[0].keyID)
		h.queue[0], h.queue = nil, h.queue[1:]
	}
	if h.byKey == nil {
		h.byKey = map[string]*heldToken{}
	}
	held := &heldToken{
		keyID: keyID, keystone: t.issuer, value: t.value, expires: t.local(t.ExpiresAt),
		hasRules: len(t.Credential.AccessRules) > 0, turn: make(chan struct{}, 1),
	}
	h.byKey[keyID], h.queue = held, append(h.queue, held)
}

func (h *heldTokens) revoke(ctx context.Context, keyID string) error {
	h.mu.Lock()
	t := h.byKey[keyID]
	h.mu.Unlock()
	if t == nil {
		return provider.ErrNotHeld
	}
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return revoking.explain(ctx.Err())
	}
	if t.settled {
		return t.outcome
	}
	client := t.keystone.as(t.value)
	_, err := client.Delete(ctx, client.ServiceURL("auth", "tokens"), &gophercloud.RequestOpts{ //nolint:bodyclose // gophercloud closes it.
		MoreHeaders: map[string]string{"X-Subject-Token": t.value.Reveal(), "OpenStack-Identity-Access-Rules": "1.0"},
	})
	over := gophercloud.ResponseCodeIs(err, http.StatusUnauthorized)
	switch {
	case t.hasRules && (over || gophercloud.ResponseCodeIs(err, http.StatusNotFound)):
		// Keystone gives both answers for such a token while it still works.
		t.outcome = fmt.Errorf("%w: Keystone does not revoke a token that has access rules; "+
			"delete the root and make a new one", provider.ErrNotRevocable)
	case err != nil && !over:
		return revoking.explain(err)
	}
	t.settled = true
	return t.outcome
}
