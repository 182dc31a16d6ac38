package relay

import (
	"cmp"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/limit/connlimit"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/wire/cork"
)

// Window is how much of a reply the broker may send ahead of a controller that reads slowly.
// The agent's client of the broker must be made with it.
const Window = 96 << 10

// What things take of the budget, in bytes. docs/limits.md lists them for operators.
const (
	// relayMemory is the window, a part of the body and its copy, and the controller's connection.
	relayMemory   = Window + 104<<10
	tunnelMemory  = 36 << 10
	waitingMemory = 64 << 10
	// readingCopies is how many times its size a body takes while a protocol reads it.
	readingCopies = 3
	// headerLineMemory is what a header takes besides its text, in all its copies.
	headerLineMemory = 256
	// ordinaryHeaders are in the figures above.
	ordinaryHeaders = 8 << 10

	// budgetTimeout is how long a request waits for memory before it is refused.
	budgetTimeout = 5 * time.Second
)

// passedOn is the holder of all that has no placeholder.
var passedOn = budget.Holder{Kind: "what is passed on without the broker"}

// reading is the holder of the bodies in which a protocol may look for a placeholder.
var reading = budget.Holder{Kind: "the reading of requests' bodies"}

// memory is how an agent divides its limit.
type memory struct {
	limit   int64
	budget  *budget.Budget
	evicted *prometheus.CounterVec
}

func newMemory(limit int64, with promauto.Factory) memory {
	limit = cmp.Or(limit, memlimit.Agent)
	m := memory{limit: limit, budget: budget.New(limit*5/8, "agent"), evicted: connlimit.NewCounter(with)}
	m.budget.Register(with)
	return m
}

// Limit bounds the connections of the listener that the agent answers on.
func (rl *Relay) Limit(listener net.Listener) net.Listener {
	// The listener is on loopback, where a burst from a busy controller is likelier than a flood.
	limits := connlimit.HTTP(rl.memory.limit/8, 2*time.Second)
	return connlimit.Listen(cork.Listen(listener), limits, rl.memory.evicted.WithLabelValues("agent").Inc)
}

// LimitProbes is Limit for a listener that serves only probes.
func (rl *Relay) LimitProbes(listener net.Listener) net.Listener {
	return connlimit.Listen(listener, connlimit.Probes(rl.memory.limit), rl.memory.evicted.WithLabelValues("metrics").Inc)
}

// claim sets memory aside for a request, and keeps its connection open, until release is called.
func (m memory) claim(r *http.Request, size int64, holder budget.Holder) (release func(), err error) {
	headers := max(headerMemory(r)-ordinaryHeaders, 0)
	claim, dismiss := m.budget.Claim(), connlimit.Admit(r)
	release = func() {
		dismiss()
		claim.Release()
	}
	err = claim.Set(r.Context(), 0, size+headers, holder)
	if err != nil {
		// Waiting takes memory too. All queues together have one share, since the holder's own is full.
		queues := budget.Holder{Kind: "the queue of waiting requests"}
		ownQueue := budget.Holder{Kind: holder.Kind, Scope: "queue", Name: holder.Name}
		err = claim.Set(r.Context(), 0, waitingMemory+headers, queues, ownQueue)
		if err == nil {
			err = claim.Set(r.Context(), budgetTimeout, size+headers, holder)
		}
	}
	if err != nil {
		release()
		return nil, refusal.RateLimited(err.Error())
	}
	return release, nil
}

func headerMemory(r *http.Request) int64 {
	size := 3 * len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += 3*(len(name)+len(value)) + headerLineMemory
		}
	}
	return int64(size)
}
