// Package relay sends a controller's requests on, and streams the replies back: through the broker, which adds
// the real credential, or else straight to their host. Each request first claims a part of the agent's memory.
package relay

import (
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/wire"
)

// timeout is a little over the broker's limit, whose error says more.
const timeout = 130 * time.Second

// longTimeout is the same for an upload or a long poll.
const longTimeout = time.Hour + 10*time.Second

// A Relay is safe for concurrent use.
type Relay struct {
	broker *client.Client
	pinned *client.Client
	direct http.RoundTripper
	memory memory
}

// New returns a Relay for a process that is to stay within memoryLimit bytes.
// The transport direct makes the requests that do not go through the broker.
func New(broker *client.Client, direct http.RoundTripper, memoryLimit int64, metrics promauto.Factory) *Relay {
	return &Relay{broker: broker, pinned: broker, direct: direct, memory: newMemory(memoryLimit, metrics)}
}

// PinTo gives a new Relay a client that keeps to one replica. Without one, it has only the usual client.
func (rl *Relay) PinTo(pinned *client.Client) { rl.pinned = cmp.Or(pinned, rl.broker) }

// Pinned returns the way to that replica, for a protocol's own requests. Their contexts must have a placeholder.
func (rl *Relay) Pinned() http.RoundTripper { return rl.pinned.Relay("") }

// A Destination is where a request to the agent is really meant for.
type Destination struct {
	Origin string
	// Path is escaped, as it is in a URL.
	Path string
	// RewriteLink, unless nil, turns a link in the reply into one at the agent.
	RewriteLink func(link string) string
	// Long says that the request may be an upload or a long poll, for which the broker has a longer limit.
	Long bool
	// Pinned has ByPlaceholder keep to one replica, for as long as its connection lasts.
	Pinned bool
	// OnReply, unless nil, sees the head of the reply. If it returns an error, nothing is written.
	OnReply func(*http.Response) error
}

// URL returns the destination with the request's query.
func (d Destination) URL(r *http.Request) (*url.URL, error) {
	target, err := url.Parse(d.Origin + d.Path)
	if err != nil || d.Path != "" && d.Path[0] != '/' {
		return nil, refusal.Malformed("the path is not one of a URL")
	}
	target.RawQuery = r.URL.RawQuery
	return target, nil
}

// ThroughBroker has the broker make a request with the named Credential, within that Credential's share of the
// agent's memory. The caller must have checked the placeholder, and removed it from the request.
func (rl *Relay) ThroughBroker(w http.ResponseWriter, r *http.Request, credential string, to Destination) error {
	release, err := rl.memory.claim(r, relayMemory, budget.Holder{Kind: "the Credential", Name: credential})
	if err != nil {
		return err
	}
	defer release()
	return forward(w, r, rl.broker.Relay(credential), to)
}

// ByPlaceholder is ThroughBroker for a request that still carries its placeholder. The broker verifies that,
// and so finds the Credential.
func (rl *Relay) ByPlaceholder(w http.ResponseWriter, r *http.Request, p wire.Placeholder, to Destination) error {
	release, err := rl.memory.claim(r, relayMemory, budget.Holder{Kind: "the placeholder's Credential", Scope: p.ID})
	if err != nil {
		return err
	}
	defer release()
	transport := rl.broker.Relay("")
	if to.Pinned {
		transport = rl.Pinned()
	}
	return forward(w, r.WithContext(wire.WithPlaceholder(r.Context(), p)), transport, to)
}

// Direct sends on, as it is, a request that has no placeholder. The broker never sees it.
func (rl *Relay) Direct(w http.ResponseWriter, r *http.Request, to Destination) error {
	release, err := rl.memory.claim(r, relayMemory, passedOn)
	if err != nil {
		return err
	}
	defer release()
	if err := forward(w, r, sentOnce{rl.direct}, to); err != nil {
		return refusal.Unreachable("the request has no placeholder, and sending it on failed: " + err.Error())
	}
	return nil
}

// ClaimTunnel sets memory aside for a CONNECT that is passed on unread, until release is called.
func (rl *Relay) ClaimTunnel(r *http.Request) (release func(), err error) {
	return rl.memory.claim(r, tunnelMemory, passedOn)
}

// ClaimReading sets memory aside for a protocol that reads a request's body to find a placeholder in it,
// until release is called.
func (rl *Relay) ClaimReading(r *http.Request, limit int64) (release func(), err error) {
	if r.ContentLength == 0 {
		return func() {}, nil
	}
	if r.ContentLength > 0 {
		limit = min(limit, r.ContentLength)
	}
	return rl.memory.claim(r, tunnelMemory+readingCopies*limit, reading)
}
