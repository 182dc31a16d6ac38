// Package intercept makes a controller's connections to its cloud land at the agent.
//
// It follows the broker's list of paired hosts, and keeps two files for the controller: a hosts file that leads
// those names to a loopback address, and a bundle with a CA that vouches for them. It listens on their ports, and
// ends TLS. What to do with a request is not its business, and it knows nothing of Credentials.
package intercept

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/limit/memlimit"
)

// Options configure a Service.
type Options struct {
	// Dir is for the controller's files, and StateDir for the agent's own.
	Dir, StateDir string
	// Address is the loopback address to answer on. If it is zero, one is chosen and kept.
	Address netip.Addr
	// SystemHosts is the hosts file whose entries the controller keeps.
	SystemHosts string
	// ExtraCAFiles hold CAs that the controller and the agent trust beside the system's.
	ExtraCAFiles []string
	// Proxies are the controller's proxies, in whose place the agent is to answer too.
	Proxies []*url.URL
	// AuthorityDir may hold a CA, as tls.crt and tls.key, to sign with in place of the agent's own.
	AuthorityDir string
	// StartIfRefused takes a refused caller to mean that no host is paired, until the broker says otherwise.
	StartIfRefused bool

	Dialer      tunnel.Dialer
	Logger      *slog.Logger
	MemoryLimit int64
}

// A Service is safe for concurrent use.
type Service struct {
	dir, systemHosts string
	state            stateDir
	logger           *slog.Logger
	handshakeLog     *rate.Limiter
	maxList          int64
	startIfRefused   bool

	authority *authority
	tlsConfig *tls.Config
	ports     *ports
	proxies   []proxy
	dialer    tunnel.Dialer
	upstream  *upstream

	// table is never nil. Until there is a list, it is noList.
	table     atomic.Pointer[table]
	status    atomic.Pointer[outcome]
	following atomic.Bool
	refused   atomic.Bool
	settled   chan struct{}

	// Only New and then Run use these.
	needsRepair bool
	logged      map[string]bool
}

var noList = &table{}

// ErrNoList is the Problem of an agent that does not know the paired hosts yet.
var ErrNoList = errors.New("the broker has not said which hosts are paired yet; the agent's log says why")

// New writes the controller's files, and binds the ports of the list that was saved, if there is one.
// The Service must then be run, and ends with ctx.
func New(ctx context.Context, opts Options) (*Service, error) {
	s := &Service{
		dir: opts.Dir, systemHosts: opts.SystemHosts, logger: opts.Logger, settled: make(chan struct{}),
		handshakeLog:   rate.NewLimiter(rate.Every(10*time.Second), 3),
		maxList:        cmp.Or(opts.MemoryLimit, memlimit.Agent) / 8,
		startIfRefused: opts.StartIfRefused,
	}
	if err := makeSharedDir(opts.Dir); err != nil {
		return nil, fmt.Errorf("--intercept: %w", err)
	}
	address, err := s.loadState(opts)
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	s.authority, err = loadAuthority(s.state, opts.AuthorityDir)
	if err != nil {
		return nil, err
	}
	roots, err := s.writeBundle(opts.ExtraCAFiles)
	if err != nil {
		return nil, fmt.Errorf("--intercept: %w", err)
	}
	s.tlsConfig = newTLSConfig(s.certificateFor)
	s.ports = newPorts(ctx, address)
	s.dialer = opts.Dialer
	s.dialer.Dial = s.neverToItself(opts.Dialer.Dial)
	s.dialer.ProxyCAs = roots
	s.upstream = newUpstream(roots, s.dialer.Transport)
	for _, at := range opts.Proxies {
		toProxy := s.dialer.Transport(roots)
		toProxy.DialContext = s.dialer.Dial
		s.addProxy(at, toProxy)
	}

	list, err := s.state.readList(s.maxList)
	if err != nil {
		list = noList
		if !errors.Is(err, fs.ErrNotExist) {
			s.logger.Warn("the saved list of hosts cannot be used", "error", err)
		}
	}
	s.apply(ctx, list)
	return s, nil
}

// neverToItself guards a dialer, which may be nil, against a hosts file or a proxy setting
// that was meant for the controller and has reached the agent too.
func (s *Service) neverToItself(dial tunnel.DialFunc) tunnel.DialFunc {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil && s.ports.isOwn(addrPort(conn.RemoteAddr())) {
			_ = conn.Close()
			return nil, errors.New("the agent would call itself; " +
				"give its hosts file, and its address as HTTPS_PROXY, only to the controller")
		}
		return conn, err
	}
}

// Problem says why the controller must not start at present, or returns nil.
func (s *Service) Problem() error { return s.status.Load().problem }

// Settled is closed once the broker's first list is in force, or the first try to get it has failed.
func (s *Service) Settled() <-chan struct{} { return s.settled }

// CountOrigins returns how many origins are paired.
func (s *Service) CountOrigins() int { return len(s.table.Load().origins) }

// CountUnbound returns how many ports cannot be bound.
func (s *Service) CountUnbound() int { return s.status.Load().unbound }

// IsFollowing reports whether the broker is there to say when the list changes.
func (s *Service) IsFollowing() bool { return s.following.Load() }

// Dialer connects to anything but the agent itself.
func (s *Service) Dialer() tunnel.Dialer { return s.dialer }

// Transport makes the requests that the agent passes on, with the CAs that count for each host.
func (s *Service) Transport() http.RoundTripper { return s.upstream }

func (s *Service) close() {
	s.ports.set(context.Background(), nil)
	_ = s.ports.Close()
	s.upstream.close()
	for _, p := range s.proxies {
		p.transport.CloseIdleConnections()
	}
}
