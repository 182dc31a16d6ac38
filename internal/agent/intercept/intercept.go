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
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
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

// An outcome is what came of applying a table.
type outcome struct {
	// problem is why the controller must not start.
	problem error
	unbound int
}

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

// loadState opens the state directory, and returns the address to answer on.
func (s *Service) loadState(opts Options) (address netip.Addr, err error) {
	if isWithin(opts.Dir, opts.StateDir) && !isWithin(opts.StateDir, opts.Dir) {
		return address, errors.New("it holds the directory of --intercept, which the controller must be able to enter")
	}
	s.state, err = openState(opts.StateDir)
	if err != nil {
		return address, err
	}
	if isWithin(opts.StateDir, opts.Dir) {
		return address, errors.New("it lies under --intercept, where the controller could read the CA's key")
	}
	if opts.Address.IsValid() {
		return opts.Address, nil
	}
	text, err := s.state.readOrMake(addressFile, chooseAddress)
	if err != nil {
		return address, err
	}
	address, err = netip.ParseAddr(strings.TrimSpace(string(text)))
	if err != nil || !address.IsLoopback() {
		return address, fmt.Errorf("%s holds no loopback address; remove it", s.state.path(addressFile))
	}
	return address, nil
}

// isWithin reports whether an existing directory is another, or lies under it.
func isWithin(inner, outer string) bool {
	outerInfo, err := os.Stat(outer)
	if err != nil {
		return false
	}
	inner, _ = filepath.Abs(inner)
	inner, _ = filepath.EvalSymlinks(inner)
	for ; inner != filepath.Dir(inner); inner = filepath.Dir(inner) {
		if info, err := os.Stat(inner); err == nil && os.SameFile(info, outerInfo) {
			return true
		}
	}
	return false
}

// chooseAddress returns one of 16 million, so that agents on one host can each have port 443.
// It leaves out 127.0.0.0/16, where systems have addresses of their own.
func chooseAddress() ([]byte, error) {
	part := func() int { return 1 + rand.N(254) } //nolint:gosec // It is no secret.
	return fmt.Appendf(nil, "127.%d.%d.%d\n", part(), part(), part()), nil
}

// writeBundle writes the CAs for the controller, and returns those for the agent.
func (s *Service) writeBundle(extraFiles []string) (*x509.CertPool, error) {
	roots, err := ownRoots(extraFiles)
	if err != nil {
		return nil, err
	}
	own := s.authority.certificate.Raw
	others := bundleOf(roots, own)
	// The agent's CA comes first, so that it keeps its place when the others change.
	bundle := slices.Concat(certificatePEM(own), others)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(others)
	return pool, rewrite(filepath.Join(s.dir, BundleFile), func([]byte) []byte { return bundle })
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

// apply puts a table in force. A name enters the hosts file last, when the agent can answer for it.
// It does so even if its port cannot be bound, since a placeholder must not stray to the cloud.
func (s *Service) apply(ctx context.Context, list *table) {
	s.upstream.follow(list)
	s.table.Store(list)
	names, _ := list.hostNames()
	wanted := list.ports()
	for _, p := range s.proxies {
		names, wanted = append(names, p.name), append(wanted, p.port)
	}
	bound, failures := s.ports.set(ctx, wanted)
	result := &outcome{unbound: len(failures)}
	for _, failure := range failures {
		// One port that is taken must not hold up the calls at all others.
		if result.problem == nil && (bound == 0 || errors.Is(failure, syscall.EACCES)) {
			result.problem = failure
		}
	}
	if err := s.writeHosts(slices.Compact(slices.Sorted(slices.Values(names))), list == noList); err != nil {
		result.problem = fmt.Errorf("writing the controller's hosts file: %w", err)
		failures = append(failures, result.problem)
	}
	if result.problem == nil && list == noList {
		result.problem = ErrNoList
	}
	s.status.Store(result)
	s.needsRepair = len(failures) > 0
	s.logFailures(failures)
}

// writeHosts leads the names to the agent. With onlyIfMissing, a file from an earlier run stays as it is.
func (s *Service) writeHosts(names []string, onlyIfMissing bool) error {
	system, err := os.ReadFile(s.systemHosts)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	lines := hostsLines(cmp.Or(string(system), "127.0.0.1\tlocalhost\n"), s.ports.address, names)
	return rewrite(filepath.Join(s.dir, HostsFile), func(old []byte) []byte {
		if onlyIfMissing && len(old) > 0 {
			return old
		}
		return arrange(old, lines)
	})
}

// logFailures logs each failure once, however long it lasts.
func (s *Service) logFailures(failures []error) {
	const most = 20
	logged := map[string]bool{}
	for _, failure := range failures[:min(len(failures), most)] {
		logged[failure.Error()] = true
		if !s.logged[failure.Error()] {
			s.logger.Error("some calls cannot be intercepted; the agent keeps trying", "error", failure)
		}
	}
	s.logged = logged
}

// describe logs a new list, and what an operator must know of it.
func (s *Service) describe(list *table) {
	names, addresses := list.hostNames()
	s.logger.Info("intercepting", "hosts", len(names), "address", s.ports.address)
	if len(list.origins) == 0 {
		s.logger.Warn("no Credential that can be relayed lists this caller; 'credctl list' shows those there are")
	}
	if len(addresses) > 0 {
		s.logger.Warn("a hosts file cannot lead an IP address to the agent, so a placeholder would go there directly; "+
			"give the endpoint a host name, or set the controller's HTTPS_PROXY to the agent's --listen address",
			"count", len(addresses), "first", addresses[:min(len(addresses), 5)])
	}
	if slices.Contains(names, "localhost") {
		s.logger.Warn("an endpoint is at localhost, so for the controller that name leads only to the agent")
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
