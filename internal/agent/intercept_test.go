package agent_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/intercept"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/monitor"
	derived "github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// An intercepted is a controller that sees only the agent's two files. Its connections to the agent are real
// ones, on loopback. The broker and the clouds are on the Rig's Network.
type intercepted struct {
	*Rig
	t *testing.T
	// port is that of the API. Only root could have 443.
	port, origin string
	options      agent.Options
	interception intercept.Options
	log          *Sink

	agent     *agent.Agent
	agentAddr string
	stopAgent func()
	// roots are read once, as a controller reads them.
	roots *x509.CertPool
}

func newIntercepted(t *testing.T) *intercepted {
	t.Helper()
	p := &intercepted{Rig: New(t), t: t, port: freePort(t), log: &Sink{}}
	p.origin = "https://api.cloud.test:" + p.port
	// The agent's own CAs do not vouch for the API.
	t.Setenv("SSL_CERT_FILE", p.Write("system.crt", string(throwaway.NewCA().PEM)))
	t.Setenv("SSL_CERT_DIR", p.Path("none"))
	p.options = agent.Options{Preset: agent.Presets()[0], Logger: slog.New(slog.NewTextHandler(p.log, nil))}
	p.interception = intercept.Options{
		Dir: p.Path("shared"), StateDir: p.Path("state"), Logger: p.options.Logger, Dialer: (&proxied{Rig: p.Rig}).dialer(),
		Address:     netip.MustParseAddr("127.0.0.1"), // macOS has no other.
		SystemHosts: p.Write("hosts", "10.0.0.7 pod\n192.0.2.1 alias API.cloud.test\n"),
	}
	for _, tenant := range []string{"acme", "globex"} {
		p.Setenv(Variable(tenant)+"_API_TOKEN", APIToken(tenant))
	}
	p.serveCloud("api.cloud.test", p.port)
	p.Configure(p.credential("acme") + p.credential("globex"))
	return p
}

func freePort(t *testing.T) string {
	t.Helper()
	listener := listenAt(t, "0")
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func listenAt(t *testing.T, port string) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+port)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// credential lists the caller "platform".
func (p *intercepted) credential(tenant string, oldNew ...string) string {
	return p.APICredential(tenant, append(oldNew, API, p.origin+"/v1", Subject(tenant), "platform")...)
}

// echo answers with the tenant whose real token it got, or else with the request.
func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	for _, tenant := range []string{"acme", "globex"} {
		if r.Header.Get("Authorization") == "Bearer "+APIToken(tenant) {
			_, _ = fmt.Fprintf(w, "the account of %s got %q", tenant, body)
			return
		}
	}
	w.Header()["Content-Type"] = nil
	_, _ = fmt.Fprintf(w, "passed on: %s %s %v %s", r.Host, r.RequestURI, r.Header, body)
}

func (p *intercepted) serveCloud(host, port string) {
	pair, err := tls.X509KeyPair(p.CA.Issue(x509.ExtKeyUsageServerAuth, host))
	p.Must(err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	p.serve(host+":"+port, config)
}

// serve makes an address of the Network lead to echo.
func (p *intercepted) serve(addr string, config *tls.Config) {
	listener := p.Net.ListenHTTP(addr)
	if config != nil {
		listener = tls.NewListener(listener, config)
	}
	web := monitor.NewServer(http.HandlerFunc(echo))
	web.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)
	go func() { _ = web.Serve(listener) }()
	p.t.Cleanup(func() { _ = web.Close() })
}

// startAgent returns when the agent has the broker's list, or has failed to get it.
func (p *intercepted) startAgent() {
	p.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	options := p.options
	var err error
	options.Interception, err = intercept.New(ctx, p.interception)
	if err != nil {
		stop()
		p.t.Fatal(err)
	}
	a := agent.Start(ctx, p.Client(Target, "platform"), options)
	listener, web := listenAt(p.t, "0"), monitor.NewServer(a)
	limited := a.Limit(listener)
	go func() { _ = web.Serve(limited) }()
	p.agent, p.agentAddr = a, listener.Addr().String()
	p.stopAgent = sync.OnceFunc(func() {
		_ = web.Close()
		stop()
		a.Wait()
	})
	p.t.Cleanup(p.stopAgent)
	<-options.Interception.Settled()
	if p.roots == nil {
		p.roots = x509.NewCertPool()
		p.roots.AppendCertsFromPEM([]byte(p.read("shared/ca.crt")))
	}
}

func (p *intercepted) read(name string) string {
	p.t.Helper()
	text, err := os.ReadFile(p.Path(name))
	p.Must(err)
	return string(text)
}

func (p *intercepted) eventually(what string, holds func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("waited in vain for %s; the agent's log:\n%s", what, p.log)
		}
	}
}

// dial finds names in the agent's hosts file, and reaches nothing but the agent's address.
func (p *intercepted) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if host != "127.0.0.1" && !strings.Contains(p.read("shared/hosts"), "127.0.0.1\t"+host+"\n") {
		return nil, fmt.Errorf("%s does not lead to the agent", host)
	}
	return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
}

func (p *intercepted) transport() *http.Transport {
	transport := &http.Transport{
		DialContext: p.dial, TLSClientConfig: &tls.Config{RootCAs: p.roots, MinVersion: tls.VersionTLS12},
	}
	p.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

func (p *intercepted) request(url, token string) *http.Request {
	req, err := http.NewRequestWithContext(p.t.Context(), http.MethodPost, url, strings.NewReader("body"))
	p.Must(err)
	req.Header.Set("Authorization", "Bearer "+token)
	return req
}

// send returns the status and the body, or the error.
func send(transport http.RoundTripper, req *http.Request) string {
	reply, err := transport.RoundTrip(req)
	if err != nil {
		return "error: " + err.Error()
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	return reply.Status + " " + string(body)
}

func (p *intercepted) post(url, token string) string {
	return send(p.transport(), p.request(url, token))
}

func (p *intercepted) probe(path string) string {
	req, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, "http://"+p.agentAddr+path, nil)
	p.Must(err)
	return send(p.transport(), req)
}

func tokenOf(tenant string) string {
	return derived.New(secret.New(PlaceholderKey), tenant, tenant+"-api", 1).Secret().Reveal()
}

func TestEachPlaceholderSelectsItsCredential(t *testing.T) {
	p := newIntercepted(t)
	p.Start()
	p.startAgent()
	Contains(t, p.probe("/readyz"), "200 OK")
	got, want := strings.Join(strings.Fields(p.read("shared/hosts")), " "), "10.0.0.7 pod 192.0.2.1 alias 127.0.0.1 api.cloud.test"
	if got != want {
		t.Errorf("hosts has %q, want %q", got, want)
	}
	Contains(t, p.read("shared/ca.crt"), p.read("system.crt"))

	transport, connections := p.transport(), 0
	for _, tenant := range []string{"acme", "globex", "acme"} {
		req := p.request(p.origin+"/v1/servers", tokenOf(tenant))
		trace := &httptrace.ClientTrace{TLSHandshakeStart: func() { connections++ }}
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
		Contains(t, send(transport, req), "the account of "+tenant+` got "body"`)
	}
	if connections != 1 {
		t.Errorf("three small POSTs took %d connections", connections)
	}
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("acme")[:63]+"0"), "403 ", "NOT_ALLOWED")

	Contains(t, p.probe("/relay/acme-api/v1/servers"), "403 ", "only intercepts")
	if strings.Contains(p.Audit.String(), "ListCredentials") {
		t.Error("the agent has listed the Credentials")
	}
}

func TestPassedOnRequestIsUnchanged(t *testing.T) {
	p := newIntercepted(t)
	p.Start()
	p.startAgent()
	p.Stop() // It needs no broker.
	conn, err := p.dial(t.Context(), "tcp", "api.cloud.test:"+p.port)
	p.Must(err)
	defer conn.Close()
	conn = tls.Client(conn, &tls.Config{ServerName: "api.cloud.test", RootCAs: p.roots, MinVersion: tls.VersionTLS12})
	host, target := "API.cloud.test:"+p.port, "/a|b/%2f/../c?x;y=%zz&"
	_, err = fmt.Fprintf(conn, "PUT %s HTTP/1.1\r\nHost: %s\r\nAuthorization: own\r\nX-Forwarded-For: 192.0.2.9\r\n"+
		"Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n", target, host)
	p.Must(err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	p.Must(err)
	defer reply.Body.Close()
	got, err := io.ReadAll(reply.Body)
	p.Must(err)
	want := "passed on: " + host + " " + target + " map[Authorization:[own] X-Forwarded-For:[192.0.2.9]] body"
	if string(got) != want || reply.Header["Content-Type"] != nil {
		t.Errorf("got %s with %v,\nwant %s", got, reply.Header, want)
	}
}

func TestStrayPlaceholderIsNotPassedOn(t *testing.T) {
	p := newIntercepted(t)
	// The name and the port are each paired, but not together. So no protocol is asked there.
	p.Configure(p.credential("acme", API, "https://api.cloud.test:"+freePort(t)+"/v1, https://other.test:"+p.port))
	p.Start()
	p.startAgent()
	token := tokenOf("acme")
	for name, place := range map[string]func(*http.Request){
		"header":        func(r *http.Request) { r.Header.Set("X-Auth-Token", token) },
		"basic":         func(r *http.Request) { r.SetBasicAuth("user", token) },
		"path":          func(r *http.Request) { r.URL.Path += "/" + token },
		"escaped query": func(r *http.Request) { r.URL.RawQuery = "token=%63" + token[1:] },
	} {
		req := p.request(p.origin+"/v1/servers", "own")
		place(req)
		if got := send(p.transport(), req); !strings.Contains(got, "STRAY_PLACEHOLDER") {
			t.Errorf("%s: %s", name, got)
		}
	}
	if slices.Contains(p.Net.Dialled(), "api.cloud.test:"+p.port) || strings.Contains(p.log.String(), token[10:26]) {
		t.Errorf("the placeholder was sent on, or logged:\n%s", p.log)
	}
	Contains(t, p.post(p.origin+"/v1/servers", "own"), "passed on")
}

func TestHostMustAgreeWithTheConnection(t *testing.T) {
	p := newIntercepted(t)
	p.Configure(p.credential("acme", API, p.origin+"/v1, https://other.test:"+p.port))
	p.Start()
	p.startAgent()
	for _, host := range []string{"other.test:" + p.port, "api.cloud.test", p.agentAddr} {
		req := p.request(p.origin+"/v1/servers", tokenOf("acme"))
		req.Host = host
		Contains(t, send(p.transport(), req), "421 ", "WRONG_HOST")
	}
	Contains(t, p.post("http://127.0.0.1:"+p.port+"/metrics", "own"), "421 ")

	transport := p.transport()
	transport.TLSClientConfig.ServerName = "unpaired.test"
	Contains(t, send(transport, p.request(p.origin, "own")), "error: ", "tls: ")
	p.eventually("a warning", func() bool { return strings.Contains(p.log.String(), "no paired host name") })
}

func TestHostsFollowTheBroker(t *testing.T) {
	p := newIntercepted(t)
	p.Start()
	p.startAgent()
	before, err := os.Stat(p.Path("shared/hosts"))
	p.Must(err)

	port, plainPort := freePort(t), freePort(t)
	later, plain := "https://other.test:"+port+"/v1", "http://localhost:"+plainPort+"/v1"
	p.serveCloud("other.test", port)
	p.serve("localhost:"+plainPort, nil)
	p.Configure(p.credential("acme", API, later+", "+plain+", https://192.0.2.8/v1"))
	p.eventually("a warning of the IP address", func() bool { return strings.Contains(p.log.String(), "192.0.2.8") })
	Contains(t, p.post(later+"/servers", tokenOf("acme")), "the account of acme")
	Contains(t, p.post(plain+"/servers", tokenOf("acme")), "the account of acme")
	Contains(t, p.post(p.origin, "own"), "does not lead to the agent")
	listenAt(t, p.port) // The agent has freed it.

	after, err := os.Stat(p.Path("shared/hosts"))
	if err != nil || !os.SameFile(before, after) {
		t.Errorf("hosts was replaced: %v", err)
	}
}

func TestRestartWithNoBroker(t *testing.T) {
	p := newIntercepted(t)
	p.startAgent()
	Contains(t, p.probe("/healthz"), "200 OK")
	Contains(t, p.probe("/readyz"), "503 ", "has not said which hosts")
	p.Start()
	<-p.agent.Intercepting()
	files := p.read("shared/hosts") + p.read("shared/ca.crt")

	p.Stop()
	p.stopAgent()
	p.startAgent()
	Contains(t, p.probe("/readyz"), "200 OK")
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("acme")), "503 ", "BROKER_UNAVAILABLE")
	Contains(t, p.post(p.origin+"/v1/servers", "own"), "passed on")
	if p.read("shared/hosts")+p.read("shared/ca.crt") != files || strings.Contains(files, "PRIVATE") {
		t.Errorf("the files have changed, or hold a key: %s", files)
	}
	p.Start()
	p.eventually("the broker", func() bool {
		return strings.Contains(p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")
	})
}

func TestRefusedLoginStartsTheControllerButAnOutageDoesNot(t *testing.T) {
	p := newIntercepted(t)
	p.interception.StartIfRefused = true
	documents := p.read("config/base.yaml")
	p.Write("config/base.yaml", strings.Replace(documents, "https://platform.test", "https://other.test", 1))
	p.startAgent()
	select {
	case <-p.agent.Intercepting():
		t.Fatal("the agent is ready, though no broker has answered")
	case <-time.After(2100 * time.Millisecond): // It gives the broker two seconds.
	}

	p.Start()
	p.eventually("readiness", func() bool { return strings.Contains(p.probe("/readyz"), "200 OK") })
	Contains(t, p.log.String(), "refuses this caller's login")
	Contains(t, p.read("shared/hosts"), "192.0.2.1 alias API.cloud.test")

	p.Write("config/base.yaml", documents)
	p.Broker.Reload()
	p.eventually("the paired host", func() bool {
		return strings.Contains(p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")
	})
}

func TestUnlistedControllerStartsWhenTheBrokerHasNoRoomForIt(t *testing.T) {
	p := newIntercepted(t)
	p.interception.StartIfRefused = true
	p.ServerOptions.MemoryLimit, p.ServerOptions.CallerRate = 32<<20, 0
	p.Configure("")
	other := p.Start().As("nobody")
	for err := error(nil); err == nil; { // This fills the share of the callers that no document lists.
		stream, opened := other.WatchHosts(t.Context(), &pb.WatchHostsRequest{})
		p.Must(opened)
		_, err = stream.Recv()
	}
	p.startAgent()
	p.eventually("readiness", func() bool { return strings.Contains(p.probe("/readyz"), "200 OK") })
	Contains(t, p.log.String(), "no room")

	p.Configure(p.credential("acme"))
	p.eventually("the paired host", func() bool {
		return strings.Contains(p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")
	})
}

func TestGivenAuthority(t *testing.T) {
	p := newIntercepted(t)
	p.Start()
	p.interception.AuthorityDir = p.Path("authority") // A missing Secret leaves it empty.
	p.startAgent()
	p.stopAgent()

	// The first agent's CA plays the operator's, for an agent that has lost its state.
	p.Write("authority/tls.crt", p.read("state/authority.pem"))
	p.Write("authority/tls.key", p.read("state/authority.pem"))
	p.Must(os.RemoveAll(p.Path("state")))
	p.startAgent()
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")

	p.Write("authority/tls.crt", p.read("tls.crt"))
	p.Write("authority/tls.key", p.read("tls.key"))
	_, err := intercept.New(t.Context(), p.interception)
	Contains(t, fmt.Sprint(err), "--authority-dir", "no CA's certificate")
}

func TestOneTenantsCADoesNotCountForAnother(t *testing.T) {
	p := newIntercepted(t)
	p.Configure(p.credential("acme"))
	p.Start()
	p.startAgent()
	Contains(t, p.post(p.origin, "own"), "passed on") // This leaves a connection in the pool.

	p.Configure(p.credential("acme") + p.credential("globex", "  caBundle", "  # caBundle"))
	p.eventually("the new list", func() bool { return strings.Count(p.log.String(), "msg=intercepting") == 2 })
	Contains(t, p.post(p.origin, "own"), "502 ", "unknown authority")
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")

	p.stopAgent()
	p.interception.ExtraCAFiles = []string{p.Path("ca.crt")}
	p.startAgent()
	Contains(t, p.post(p.origin, "own"), "passed on")
	Contains(t, p.read("shared/ca.crt"), string(p.CA.PEM), p.read("system.crt"))
}

func TestPortThatIsTaken(t *testing.T) {
	p := newIntercepted(t)
	taken := listenAt(t, p.port)
	p.Start()
	p.startAgent()
	Contains(t, p.probe("/readyz"), "503 ", "move the program that has port "+p.port)
	Contains(t, p.probe("/metrics"), "credbroker_agent_unbound_ports 1")
	Contains(t, p.read("shared/hosts"), "127.0.0.1\tapi.cloud.test")
	p.Must(taken.Close())
	<-p.agent.Intercepting()
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("acme")), "the account of acme")
}

func TestAgentNeverCallsItself(t *testing.T) {
	p := newIntercepted(t)
	p.interception.Dialer = tunnel.Dialer{ // It has the controller's hosts file.
		Proxy: http.ProxyURL(nil),
		Lookup: func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{p.interception.Address}, nil
		},
	}
	p.Start()
	p.startAgent()
	Contains(t, p.post(p.origin, "own"), "502 ", "would call itself")
}

func TestControllerWithAProxy(t *testing.T) {
	p := newIntercepted(t)
	// The proxy has the port of the API, so that the agent must tell the two apart.
	proxy, asked := &url.URL{Scheme: "http", Host: "proxy.test:" + p.port}, &Sink{}
	p.Serve(proxy.Host, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintln(asked, r.Method, r.RequestURI)
		if r.Method != http.MethodConnect {
			echo(w, r)
		} else if target, err := p.Net.Dial(r.Context(), "tcp", r.Host); err == nil {
			tunnel.Pass(t.Context(), w, target)
		}
	}))
	p.serveCloud("other.test", "443")
	p.interception.Proxies, p.interception.Dialer.Proxy = []*url.URL{proxy}, http.ProxyURL(proxy)
	p.Start()
	p.startAgent()
	p.roots.AppendCertsFromPEM(p.CA.PEM)

	for _, through := range []*url.URL{proxy, {Scheme: "http", Host: p.agentAddr}} {
		transport := p.transport()
		transport.Proxy = http.ProxyURL(through)
		Contains(t, send(transport, p.request(p.origin+"/v1/servers", tokenOf("acme"))), "the account of acme")
		Contains(t, send(transport, p.request(p.origin+"/v1/servers", "own")), "passed on")
		Contains(t, send(transport, p.request("https://other.test/", "own")), "passed on: other.test")
		if through == proxy {
			Contains(t, send(transport, p.request("http://other.test/plain", "own")), "passed on: other.test http://other.test/plain")
			Contains(t, send(transport, p.request("http://other.test/plain", tokenOf("acme"))), "STRAY_PLACEHOLDER")
		}
	}
	Contains(t, asked.String(), "CONNECT api.cloud.test:"+p.port, "CONNECT other.test:443")
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("globex")), "the account of globex") // As under NO_PROXY.
}

func TestProxyWithAPrivateCA(t *testing.T) {
	for name, want := range map[string]string{"trusted": "passed on", "unknown": "unknown authority"} {
		t.Run(name, func(t *testing.T) {
			p, proxyCA := newIntercepted(t), throwaway.NewCA()
			pair, err := tls.X509KeyPair(proxyCA.Issue(x509.ExtKeyUsageServerAuth, "proxy.test"))
			p.Must(err)
			web := monitor.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if target, err := p.Net.Dial(r.Context(), "tcp", r.Host); err == nil {
					tunnel.Pass(t.Context(), w, target)
				}
			}))
			config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
			listener := tls.NewListener(p.Net.ListenHTTP("proxy.test:443"), config)
			go func() { _ = web.Serve(listener) }()
			t.Cleanup(func() { _ = web.Close() })

			p.interception.Dialer.Proxy = http.ProxyURL(&url.URL{Scheme: "https", Host: "proxy.test"})
			p.interception.ExtraCAFiles = []string{p.Write("cloud.crt", string(p.CA.PEM))}
			if name == "trusted" {
				p.interception.ExtraCAFiles = append(p.interception.ExtraCAFiles, p.Write("proxy.crt", string(proxyCA.PEM)))
			}
			p.Start()
			p.startAgent()
			Contains(t, p.post(p.origin+"/v1/servers", "own"), want)
		})
	}
}

func TestPresetBesideInterception(t *testing.T) {
	p := newIntercepted(t)
	p.options.Placeholder, p.options.References = secret.New(placeholder), []string{"acme-api"}
	p.Start()
	p.startAgent()
	<-p.agent.Ready()
	Contains(t, p.post(p.origin+"/v1/servers", placeholder), "the account of acme")
	Contains(t, p.post("http://"+p.agentAddr+"/relay/acme-api/v1/servers", placeholder), "the account of acme")
	Contains(t, p.post(p.origin+"/v1/servers", tokenOf("globex")), "the account of globex")
}
