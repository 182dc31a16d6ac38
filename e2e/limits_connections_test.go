//go:build e2e

package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// startAgent starts one that is a proxy too.
func (b cappedBroker) startAgent() (addr, metrics string) {
	p := b.start(append([]string{b.as(Subject("acme")), "CREDBROKER_ADDR=" + b.addr, "CREDBROKER_PLACEHOLDER=" + soakPlaceholder, "SSL_CERT_FILE=" + b.Path("ca.crt")},
		capped(256*mib, "credbroker-agent", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0", "--ca-bundle-file", "bundle.crt")...)...)
	return b.await(p, `msg=serving .*addr=(\S+)`), b.await(p, `metrics=(\S+)`)
}

func (w *world) connect(addr string) net.Conn {
	conn, err := net.DialTimeout("tcp", addr, time.Minute)
	w.Must(err)
	w.t.Cleanup(func() { _ = conn.Close() })
	w.Must(conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

// openTunnel returns the text of the agent's refusal, if it refuses.
func (w *world) openTunnel(agent, target string) (conn net.Conn, refusal string) {
	conn = w.connect(agent)
	_, err := fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	w.Must(err)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // The body is the tunnel.
	w.Must(err)
	if resp.StatusCode == http.StatusOK {
		return conn, ""
	}
	body, err := io.ReadAll(resp.Body)
	w.Must(errors.Join(err, conn.Close()))
	return nil, resp.Status + string(body)
}

// Connections that fall idle after a request last for minutes, so server/idle_test.go has those.
func TestLimitsOfSlowConnections(t *testing.T) {
	t.Parallel()
	b := startCappedBroker(t)
	agent, agentMetrics := b.startAgent()
	plain := func(addr string) func() net.Conn { return func() net.Conn { return b.connect(addr) } }
	secure := func(addr, protocol string) func() net.Conn {
		return func() net.Conn {
			config := b.TLS()
			config.ServerName, config.NextProtos = "127.0.0.1", []string{protocol}
			conn := tls.Client(b.connect(addr), config)
			b.Must(conn.Handshake())
			return conn
		}
	}
	tunnel := func() net.Conn {
		conn, refusal := b.openTunnel(agent, "api.cloud.test:443")
		if refusal != "" {
			t.Fatal(refusal)
		}
		return conn
	}
	// Each of these promises more than is ever sent.
	const (
		hello    = "\x16\x03\x01\x10\x00"
		settings = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x06\x00\x04\x00\x00\x00\x00\x00"
		header   = "GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\nSlow: "
		body     = "POST /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 9999\r\n\r\n"
	)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, c := range []struct {
		name   string
		open   func() net.Conn
		starts []string // With none, the connection stays silent.
	}{
		{"gRPC", plain(b.addr), []string{"", hello}},
		{"gRPC after TLS", secure(b.addr, "h2"), []string{"", settings}},
		{"metrics", plain(b.metrics), []string{"", header, body}},
		{"boot", plain(b.boot), []string{"", hello}},
		{"boot after TLS", secure(b.boot, "http/1.1"), []string{"", header, body}},
		{"boot over HTTP/2", secure(b.boot, "h2"), []string{"", settings}},
		{"agent", plain(agent), []string{"", header, body}},
		{"agent's metrics", plain(agentMetrics), []string{"", header, body}},
		{"tunnel", tunnel, []string{"", hello}},
	} {
		for _, start := range c.starts {
			for i := range 25 {
				conn := c.open()
				if start != "" {
					waiting.Go(func() {
						for _, err := io.WriteString(conn, start); err == nil; _, err = io.WriteString(conn, "x") {
							time.Sleep(500 * time.Millisecond)
						}
					})
				}
				waiting.Go(func() {
					defer conn.Close()
					if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) && i == 0 {
						t.Errorf("%s: a connection that began with %q is still open after a minute", c.name, start)
					}
				})
			}
		}
	}

	_, err := b.caller().ask(t.Context(), "acme", Endpoint)
	b.Must(err)
	for _, url := range []string{b.metrics + "/metrics", agentMetrics + "/metrics", agent + "/credentials"} {
		_, _, err := httpGet(t.Context(), &http.Transport{DisableKeepAlives: true}, "http://"+url, soakPlaceholder)
		b.Must(err)
	}
	_, answer, _ := httpGet(t.Context(), &http.Transport{TLSClientConfig: b.TLS(), DisableKeepAlives: true}, "https://"+b.boot+"/boot/unknown", "")
	Contains(t, answer, "request id")
	b.Must(tunnel().Close())
}

// The agent cannot tell whether a tunnel that it does not read is in use, so it bounds their number.
func TestLimitsOfIdleTunnels(t *testing.T) {
	t.Parallel()
	b := startCappedBroker(t)
	agent, _ := b.startAgent()
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	target := server.Listener.Addr().String()
	var last net.Conn
	for i := range 1024 {
		var refusal string
		if last, refusal = b.openTunnel(agent, target); refusal != "" {
			t.Fatalf("tunnel %d: %s", i, refusal)
		}
	}
	for range 1024 {
		if _, refusal := b.openTunnel(agent, target); !strings.Contains(refusal, "limit of 1024") {
			t.Fatalf("a tunnel past the limit got %q", refusal)
		}
	}
	_, _, err := httpGet(t.Context(), http.DefaultTransport, "http://"+agent+"/credentials", soakPlaceholder)
	b.Must(errors.Join(err, last.Close()))
	b.eventually("a free tunnel", func() bool { _, refusal := b.openTunnel(agent, target); return refusal == "" })
}
