package server

import (
	"cmp"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/limit/connlimit"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
	"github.com/credbroker/credbroker/internal/providerspec/resolve"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// What things take of the budget, in bytes. docs/limits.md lists them for operators.
const (
	connectionMemory = 48 << 10
	// callMemory is for a call's goroutine and records. Its headers come on top.
	callMemory = 16 << 10
	// window is how much a peer can send on a call before anyone reads it. HTTP/2 in gRPC has no smaller one.
	window = 64 << 10
	// relayMemory is for the connection to the API, and the parts on their way or a body that a provider reads.
	relayMemory = 168 << 10
)

// handshakeGrace is the least time that a stranger has for TLS and a login, when its listener is full.
const handshakeGrace = 250 * time.Millisecond

// workMemory returns the most that serving a request takes, besides the call and its message.
func workMemory(request any) int64 {
	switch r := request.(type) {
	case *pb.WatchRequest, *pb.WatchHostsRequest: // WatchHosts claims more while it makes and sends a list.
		return 0
	case *pb.IssueRequest, *pb.WhoAmIRequest, *pb.DescribeSessionRequest, *pb.CheckLoginRequest:
		return 32 << 10
	case *pb.RelayRequest: // A launch claims more while its user data is staged.
		return relayMemory
	case *pb.ListCredentialsRequest:
		return 768 << 10
	case *pb.StageRequest:
		return bootstrap.Memory(r.GetData(), len(r.GetFiles()))
	case interface{ GetProviderSpec() string }:
		return resolve.Memory(len(r.GetProviderSpec()))
	default: // Enough for a full page of a list.
		return 2 << 20
	}
}

// memory is how a server divides its limit. What is left is for documents, sessions and garbage.
type memory struct {
	// callers is for all that is logged in.
	callers *budget.Budget
	// These are for the strangers at each listener.
	api, boot, webhook, probes connlimit.Limits
	evicted                    *prometheus.CounterVec
}

func newMemory(opts Options) memory {
	limit := cmp.Or(opts.MemoryLimit, memlimit.Broker)
	with := promauto.With(prometheus.WrapRegistererWithPrefix("credbroker_", opts.Metrics))
	m := memory{
		callers: budget.New(limit/2, "broker"),
		api: connlimit.Limits{
			Total:         limit * 3 / 32,
			PerConnection: connectionMemory,
			Prepaid:       24 << 10,
			PerByte:       2,
			Grace:         handshakeGrace,
		},
		boot:    connlimit.HTTP(limit/16, handshakeGrace),
		webhook: connlimit.HTTP(limit/32, handshakeGrace),
		probes:  connlimit.Probes(limit),
		evicted: connlimit.NewCounter(with),
	}
	// A client's connection has no login until its first call, so a large fleet has many such.
	// They may borrow from the half of the budget that a quiet broker does not use.
	m.api.Spare = func() int64 { return max(limit/4-m.callers.Used(), 0) }
	m.callers.Register(with)
	return m
}

func (m memory) limit(listener net.Listener, name string, limits connlimit.Limits) *connlimit.Listener {
	return connlimit.Listen(listener, limits, m.evicted.WithLabelValues(name).Inc)
}
