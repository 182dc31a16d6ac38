// Package brokertest runs the real server for tests, with stand-ins only at the edge.
package brokertest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/monitor"
	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/store/sqlite"
	"github.com/credbroker/credbroker/server"
)

// Addr is where Start puts the broker, on the Network.
const Addr = "broker.test:8443"

// BootAddr is where a replica with a boot URL has its boot endpoint.
const BootAddr = "boot.broker.test:443"

// PlaceholderKey is what the Rig's placeholders are derived from.
const PlaceholderKey = "the-placeholder-key-of-every-test-rig"

// Target is Addr for a gRPC client, which must not look it up.
const Target = "passthrough:///" + Addr

// A Rig is all that surrounds a broker. Change its options before Start.
type Rig struct {
	TB         testing.TB
	Dir        string
	Net        *Network
	STS        *fakests.STS
	CA         *throwaway.CA
	Issuer     *throwaway.Issuer
	Audit, Log *Sink

	BrokerOptions broker.Options
	ServerOptions server.Options
	// AuditTo replaces the Audit sink.
	AuditTo io.Writer

	// Replica is the one that Start started.
	*Replica
	env sync.Map
}

// New returns a Rig with an Issuer and an Operator. Each of tenants gets a root,
// a role and, in config/credentials.yaml, a Credential.
func New(tb testing.TB, tenants ...string) *Rig {
	tb.Helper()
	r := &Rig{
		TB: tb, Dir: tb.TempDir(), Net: &Network{}, STS: &fakests.STS{}, Audit: &Sink{}, Log: &Sink{},
		CA: throwaway.NewCA(), Issuer: throwaway.NewIssuer("https://platform.test"),
	}
	r.AuditTo = r.Audit
	logger := slog.New(slog.NewTextHandler(r.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	r.BrokerOptions = broker.Options{
		Config: r.Path("config"), SecretsDir: r.Path("secrets"), EnvPrefix: "MACHINE_", Logger: logger, Dial: r.Net.Dial,
		PlaceholderKeyFile: r.Write("placeholder.key", PlaceholderKey),
		StorePoll:          time.Minute, StoreGrace: 5 * time.Minute, Retention: 24 * time.Hour, // A simulated day must not take a query every moment.
		Getenv: func(name string) string {
			value, _ := r.env.Load(name)
			text, _ := value.(string)
			return text
		},
	}
	r.ServerOptions = server.Options{CertFile: r.Path("tls.crt"), KeyFile: r.Path("tls.key"), Logger: logger}

	cert, key := r.CA.Issue(x509.ExtKeyUsageServerAuth, "broker.test", "*.broker.test", "127.0.0.1")
	r.Write("ca.crt", string(r.CA.PEM))
	r.Write("tls.crt", string(cert))
	r.Write("tls.key", string(key))
	r.Write("config/jwks.json", string(throwaway.JWKS(r.Issuer)))
	r.Write("config/base.yaml", baseDocuments)
	r.STS.AddRole(Role("revoker"), fakests.Role{EditsPolicies: true})
	var documents strings.Builder
	for _, tenant := range tenants {
		r.SetRoot(tenant, Root(tenant))
		r.STS.AddRole(Role(tenant), fakests.Role{})
		documents.WriteString(Credential(tenant))
	}
	r.Configure(documents.String())
	r.Serve(strings.TrimPrefix(STSURL, "http://"), r.STS)
	return r
}

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.TB.Helper()
	if err != nil {
		r.TB.Fatal(err)
	}
}

// Path returns where a file of the Rig is.
func (r *Rig) Path(name string) string { return filepath.Join(r.Dir, name) }

// Write replaces a file of the Rig in one step, and returns its path.
func (r *Rig) Write(name, text string) string {
	r.TB.Helper()
	path := r.Path(name)
	r.Must(os.MkdirAll(filepath.Dir(path), 0o700))
	r.Must(os.WriteFile(r.Path(".next"), []byte(text), 0o600))
	r.Must(os.Rename(r.Path(".next"), path))
	return path
}

// Mount lays files out in a directory as the kubelet does, and swaps them all at once.
func (r *Rig) Mount(dir string, files map[string]string) {
	r.TB.Helper()
	dir = r.Path(dir)
	r.Must(os.MkdirAll(dir, 0o700))
	generation, err := os.MkdirTemp(dir, "..")
	r.Must(err)
	for name, text := range files {
		r.Must(os.WriteFile(filepath.Join(generation, name), []byte(text), 0o600))
	}
	old, _ := os.Readlink(filepath.Join(dir, "..data"))
	r.Must(os.Symlink(filepath.Base(generation), filepath.Join(dir, "..data_tmp")))
	r.Must(os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	for name := range files {
		_ = os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)) // It may be there from before.
	}
	if old != "" {
		r.Must(os.RemoveAll(filepath.Join(dir, old)))
	}
}

// Configure replaces config/credentials.yaml, and reloads the broker if it runs.
func (r *Rig) Configure(documents string) {
	r.TB.Helper()
	r.Write("config/credentials.yaml", documents)
	if r.Replica != nil {
		r.Broker.Reload()
	}
}

// Setenv sets a variable for the broker alone.
func (r *Rig) Setenv(name, value string) { r.env.Store(name, value) }

// SetRoot makes a key valid, and puts it in a tenant's variables.
func (r *Rig) SetRoot(tenant string, key fakests.Key) {
	r.STS.AddKey(key)
	r.Setenv(Variable(tenant)+"_ACCESS_KEY_ID", key.ID)
	r.Setenv(Variable(tenant)+"_SECRET_ACCESS_KEY", key.Secret)
	r.Setenv(Variable(tenant)+"_SESSION_TOKEN", key.Token)
}

// Serve runs an HTTP server on the Network. On port 443 it speaks TLS, under the Rig's CA.
func (r *Rig) Serve(addr string, handler http.Handler) {
	listener := r.Net.ListenHTTP(addr)
	if host, ok := strings.CutSuffix(addr, ":443"); ok {
		pair, err := tls.X509KeyPair(r.CA.Issue(x509.ExtKeyUsageServerAuth, host))
		r.Must(err)
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12})
	}
	web := monitor.NewServer(handler)
	web.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = web.Serve(listener) }()
	r.TB.Cleanup(func() { _, _ = web.Close(), listener.Close() })
}

// A Replica is a running broker.
type Replica struct {
	Broker *broker.Broker
	// Stop stops it gracefully. The end of the test does too.
	Stop func()
	rig  *Rig
	web  string
}

// Start runs the broker at Addr.
func (r *Rig) Start() *Rig {
	r.TB.Helper()
	r.Replica = r.StartOn(r.Net.Listen(Addr))
	return r
}

// StartOn runs a replica.
func (r *Rig) StartOn(listener net.Listener) *Replica {
	r.TB.Helper()
	brokerOptions, serverOptions := r.BrokerOptions, r.ServerOptions
	serverOptions.Metrics = prometheus.NewRegistry()
	brokerOptions.Metrics, brokerOptions.Audit = serverOptions.Metrics, audit.New(r.AuditTo, brokerOptions.Logger)
	closeAudit := sync.OnceFunc(brokerOptions.Audit.Close)
	r.TB.Cleanup(closeAudit)
	brokerOptions.Store = r.OpenStore()
	b, err := broker.New(r.TB.Context(), brokerOptions)
	r.Must(err)
	srv, err := server.New(b, serverOptions)
	r.Must(err)

	replica := &Replica{Broker: b, rig: r, web: filepath.Base(r.TB.TempDir()) + ".probes.test:80"}
	probes := r.Net.ListenHTTP(replica.web)
	if serverOptions.Boot.URL != "" { // The newest replica takes the address over.
		srv.ServeBoot(r.Net.ListenHTTP(BootAddr))
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- srv.Serve(ctx, listener, probes) }()
	replica.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.TB.Errorf("Serve: %v", err)
		}
		b.Close()
		closeAudit()
	})
	r.TB.Cleanup(replica.Stop)
	return replica
}

// OpenStore opens the database that all replicas of the Rig share.
func (r *Rig) OpenStore() *store.Store {
	r.TB.Helper()
	db, err := sqlite.Open(r.TB.Context(), r.Path("data"))
	r.Must(err)
	r.TB.Cleanup(func() { _ = db.Close() })
	return db
}

// Get fetches a path of the metrics listener.
func (p *Replica) Get(path string) (status int, body string) {
	r := p.rig
	r.TB.Helper()
	req, err := http.NewRequestWithContext(r.TB.Context(), http.MethodGet, "http://"+p.web+path, http.NoBody)
	r.Must(err)
	resp, err := (&http.Transport{DialContext: r.Net.Dial, DisableKeepAlives: true}).RoundTrip(req)
	r.Must(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	r.Must(err)
	return resp.StatusCode, string(text)
}

// Metrics returns the text of /metrics.
func (p *Replica) Metrics() string {
	_, body := p.Get("/metrics")
	return body
}

// AuditLines returns the audit log so far.
func (r *Rig) AuditLines() []audit.Entry {
	r.TB.Helper()
	return ParseAudit(r.TB, r.Audit.String())
}

// LastAudit returns the newest audit line.
func (r *Rig) LastAudit() audit.Entry {
	r.TB.Helper()
	lines := r.AuditLines()
	if len(lines) == 0 {
		r.TB.Fatal("the audit log is empty")
	}
	return lines[len(lines)-1]
}

// LastDecision returns the last line that is not a relayed reply's. Such a line can come after the caller's next request.
func (r *Rig) LastDecision() audit.Entry {
	r.TB.Helper()
	lines := slices.DeleteFunc(r.AuditLines(), func(line audit.Entry) bool { return line.Action == "RelayReply" })
	if len(lines) == 0 {
		r.TB.Fatal("the audit log has no decision")
	}
	return lines[len(lines)-1]
}

// ParseAudit reads an audit log.
func ParseAudit(tb testing.TB, text string) (lines []audit.Entry) {
	tb.Helper()
	for line := range strings.Lines(text) {
		var e audit.Entry
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			tb.Fatalf("the audit line %q: %v", line, err)
		}
		lines = append(lines, e)
	}
	return lines
}

// Contains fails the test unless text holds each of wants.
func Contains(tb testing.TB, text string, wants ...string) {
	tb.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			tb.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

var requestID = regexp.MustCompile(`\b[A-Z2-7]{26}\b`)

// WithoutRequestIDs removes them from a text that is to be searched for placeholders.
// They are random, and one in 150,000 holds what looks like a placeholder's key id.
func WithoutRequestIDs(text string) string { return requestID.ReplaceAllLiteralString(text, "") }
