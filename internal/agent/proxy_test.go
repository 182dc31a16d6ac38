package agent_test

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A proxied is a controller whose HTTPS_PROXY is the agent.
type proxied struct {
	*Rig
	t         *testing.T
	ca        []byte
	variables map[string]string
	transport *http.Transport
}

// addresses stands in for DNS. Each leads back to its name on the Network.
var addresses = map[string]string{"api.cloud.test": "192.0.2.1", "other.test": "192.0.2.2", "metadata.test": "169.254.169.254"}

func (p *proxied) dialer() tunnel.Dialer {
	return tunnel.Dialer{
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil },
		Lookup: func(_ context.Context, _, host string) ([]netip.Addr, error) {
			addr, err := netip.ParseAddr(addresses[host])
			return []netip.Addr{addr}, err
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			for name, ip := range addresses {
				address = strings.Replace(address, ip, name, 1)
			}
			return p.Net.Dial(ctx, network, address)
		},
	}
}

func withProxy(t *testing.T, test func(*testing.T, *proxied)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		p := &proxied{Rig: New(t), t: t, variables: map[string]string{}}
		api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if control := http.NewResponseController(w); r.URL.RawQuery == "early" {
				p.Must(errors.Join(control.EnableFullDuplex(), control.Flush()))
			}
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Link", "<"+API+`/servers?page=2>; rel="next"`)
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Location", API+"/servers/1")
			_, _ = fmt.Fprintf(w, `{"real": %v, "got": %q, "next": "%s/servers?page=2"}`,
				r.Header.Get("Authorization") == "Bearer "+APIToken("acme"), r.RequestURI+" "+r.Header.Get("Authorization")+" "+string(body), API)
		})
		p.ServeAPI("acme", api)
		p.Serve("other.test:443", api)
		p.Configure(p.APICredential("acme", "env: API_TOKEN", "env: API_TOKEN, endpointEnv: API_URL"))
		ctx, stop := context.WithCancel(context.Background())
		a := agent.Start(ctx, p.Start().Client(Target, Subject("acme")), agent.Options{
			Preset: agent.Presets()[0], Placeholder: secret.New(placeholder), Logger: slog.New(slog.DiscardHandler), Dialer: p.dialer(), RootCAs: p.TLS().RootCAs,
		})
		t.Cleanup(func() {
			stop()
			a.Wait()
		})
		p.Serve("127.0.0.1:9911", a)
		<-a.Ready()
		var err error
		p.ca, err = a.StartProxy()
		p.Must(err)
		command := &protocol.Command{AgentURL: agentURL, AgentReady: true}
		p.Must(a.SetUp(ctx, command))
		for _, variable := range command.Env {
			name, value, _ := strings.Cut(variable, "=")
			if !strings.HasPrefix(name, "AWS_") { // Every command gets the preset's variables.
				p.variables[name] = value
			}
		}
		p.transport = &http.Transport{DialContext: p.Net.Dial, TLSClientConfig: p.TLS(), Proxy: func(r *http.Request) (*url.URL, error) {
			if r.URL.Scheme == "http" {
				return nil, nil
			}
			return url.Parse(agentURL)
		}}
		p.transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(p.ca)
		test(t, p)
	})
}

// post returns the reply, and who vouched for it.
func (p *proxied) post(url, host, token, body string) string {
	p.t.Helper()
	req, err := http.NewRequestWithContext(p.t.Context(), http.MethodPost, url, strings.NewReader(body))
	p.Must(err)
	req.Host = host
	req.Header.Set("Authorization", "Bearer "+token)
	reply, err := p.transport.RoundTrip(req)
	p.Must(err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	p.Must(err)
	if reply.TLS != nil && reply.TLS.PeerCertificates[0].Issuer.Organization != nil {
		text = append(text, " by "+reply.TLS.PeerCertificates[0].Issuer.Organization[0]...)
	}
	if strings.Contains(string(text), "marker") {
		p.t.Errorf("the token came back: %s", text)
	}
	return reply.Status + " " + reply.Header.Get("Location") + " " + reply.Header.Get("Link") + " " + string(text)
}

func TestPlaceholderIsRelayed(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		own := p.variables["API_TOKEN"]
		if len(own) != 64 || len(p.variables) != 2 {
			t.Fatal(p.variables)
		}
		Contains(t, p.post(API+"/servers", "", own, own), `"real": true`, "*** "+own, `"next": "`+API, "by credbroker-agent")
		Contains(t, p.post(API+"/servers", "API.cloud.test:443", placeholder, ""), `"real": true`)
		base := p.variables["API_URL"]
		Contains(t, p.post(base+"/servers", "", own, ""), `"real": true`, `"next": "`+base+`/servers?page=2"`, "200 OK "+base+"/servers/1 <"+base)

		for _, url := range []string{API, base} {
			Contains(t, p.post(url+"/tokens", "", own, ""), "403 ", `"code":"request_not_allowed"`, "(request id ")
			Contains(t, p.post(url+"/servers/1%2Fpassword", "", own, ""), "400 ", "INVALID_REQUEST")
			Contains(t, p.post(url+"/servers/../tokens", "", own, ""), "400 ", "INVALID_REQUEST")
		}
		Contains(t, p.post("https://api.cloud.test/v2/servers", "", own, ""), "403 ", "ENDPOINT_NOT_PAIRED")
		Contains(t, p.post(agentURL+"/relay/globex-api/v1/servers", "", own, ""), "403 ", "NOT_ALLOWED")

		_, err := p.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
		p.Must(err)
		Contains(t, p.post(API+"/servers", "", own, ""), "403 ", "SUSPENDED")
		p.Stop()
		synctest.Wait()
		Contains(t, p.post(API+"/servers", "", own, ""), "503 ", "BROKER_UNAVAILABLE")
	})
}

func TestEarlyReplyLosesNoneOfTheBody(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		body, w := io.Pipe()
		go func() {
			for letter := 'a'; letter <= 'z'; letter++ {
				_, _ = io.WriteString(w, string(letter))
				time.Sleep(time.Millisecond)
			}
			_ = w.Close()
		}()
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, p.variables["API_URL"]+"/servers?early", body)
		p.Must(err)
		req.Header.Set("Authorization", "Bearer "+placeholder)
		reply, err := p.transport.RoundTrip(req)
		p.Must(err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		p.Must(err)
		Contains(t, string(text), "abcdefghijklmnopqrstuvwxyz")
	})
}

// net/http panics if it reads a connection's next request while the last one's body is being read.
func TestRefusedBodyLeavesNoConnectionToReuse(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		for _, base := range []string{API, p.variables["API_URL"]} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, base+"/tokens", strings.NewReader(strings.Repeat("x", 30_000)))
			p.Must(err)
			req.Header.Set("Authorization", "Bearer "+p.variables["API_TOKEN"])
			reply, err := p.transport.RoundTrip(req)
			p.Must(err)
			if p.Must(reply.Body.Close()); reply.StatusCode != http.StatusForbidden || !reply.Close {
				t.Errorf("%s: %s, and Close is %v", base, reply.Status, reply.Close)
			}
			Contains(t, p.post(base+"/servers", "", p.variables["API_TOKEN"], "body"), "200 OK")
		}
	})
}

func TestUpgradeWithAnotherTokenGoesOn(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		p.Must(p.Net.Listen("api.cloud.test:443").Close())
		p.Serve("api.cloud.test:443", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, stream, err := http.NewResponseController(w).Hijack()
			p.Must(err)
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			line, _ := stream.ReadString('\n')
			_, _ = io.WriteString(conn, line)
		}))
		for _, base := range []string{API, p.variables["API_URL"]} {
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, base+"/console", nil)
			p.Must(err)
			req.Header = http.Header{"Authorization": {"Bearer own"}, "Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
			reply, err := p.transport.RoundTrip(req)
			p.Must(err)
			time.Sleep(time.Second)
			_, _ = io.WriteString(reply.Body.(io.Writer), "hello\n")
			if echo, _ := io.ReadAll(reply.Body); string(echo) != "hello\n" {
				t.Errorf("%s: got %q", base, echo)
			}
			_ = reply.Body.Close()
		}
	})
}

func TestHostMustAgreeWithTheTunnel(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		for _, host := range []string{"other.test", "api.cloud.test:8443", "127.0.0.1:9911"} {
			Contains(t, p.post(API+"/servers", host, p.variables["API_TOKEN"], ""), "421 ", "WRONG_HOST")
		}
		if slices.Contains(p.Net.Dialled(), "api.cloud.test:443") {
			t.Error("a request was sent")
		}
	})
}

func TestOtherRequestsGoOnUnchanged(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		p.Stop() // They need no broker.
		for _, url := range []string{API, p.variables["API_URL"]} {
			Contains(t, p.post(url+"/tokens/a%2Fb?c;d", "", "the-tenants-own", "body"), `"real": false`, `"/v1/tokens/a%2Fb?c;d Bearer the-tenants-own body"`)
		}
		own := p.variables["API_TOKEN"]
		if text := p.post("https://other.test/v1/servers", "", own, ""); !strings.Contains(text, "Bearer "+own) || strings.Contains(text, "by credbroker-agent") {
			t.Error(text)
		}
	})
}

func TestIdleTunnelIsClosed(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		listener := p.Net.Listen("other.test:7")
		defer listener.Close()
		conn, err := p.Net.Dial(t.Context(), "tcp", "127.0.0.1:9911")
		p.Must(err)
		defer conn.Close()
		_, err = io.WriteString(conn, "CONNECT other.test:7 HTTP/1.1\r\nHost: other.test:7\r\n\r\n")
		p.Must(err)
		far, err := listener.Accept()
		p.Must(err)
		defer far.Close()
		start := time.Now()
		p.Must(conn.SetDeadline(start.Add(2 * time.Hour)))
		go func() { // One side's traffic keeps it open.
			for range 2 {
				time.Sleep(20 * time.Minute)
				_, _ = io.WriteString(far, "event")
			}
		}()
		text, err := io.ReadAll(conn)
		if took := time.Since(start); err != nil || !strings.HasSuffix(string(text), "eventevent") || took != 70*time.Minute {
			t.Errorf("closed after %v, with %q and %v", took, text, err)
		}
	})
}

func TestNoTunnelToLinkLocal(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		before := len(p.Net.Dialled())
		for _, host := range []string{"169.254.169.254", "metadata.test", "[fe80::1]", "[::ffff:169.254.170.2]", "[fd00:ec2::254]", "2852039166", "0xa9.0xfe.0xa9.0xfe"} {
			conn, err := p.Net.Dial(t.Context(), "tcp", "127.0.0.1:9911")
			p.Must(err)
			_, err = fmt.Fprintf(conn, "CONNECT %s:80 HTTP/1.1\r\nHost: %[1]s:80\r\n\r\n", host)
			p.Must(err)
			if line, _ := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, "403") {
				t.Errorf("%s: %s", host, line)
			}
			p.Must(conn.Close())
		}
		if dialled := p.Net.Dialled(); len(dialled) != before+1 { // That one is the agent.
			t.Errorf("dialled %q", dialled)
		}
	})
}

func TestCAIsLimitedToThePairedHosts(t *testing.T) {
	withProxy(t, func(t *testing.T, p *proxied) {
		block, _ := pem.Decode(p.ca)
		ca, err := x509.ParseCertificate(block.Bytes)
		p.Must(err)
		got := fmt.Sprint(ca.PermittedDNSDomainsCritical, ca.PermittedDNSDomains, ca.ExcludedDNSDomains, ca.ExcludedIPRanges, ca.MaxPathLenZero)
		if want := "true [api.cloud.test] [.api.cloud.test] [0.0.0.0/0 ::/0] true"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
