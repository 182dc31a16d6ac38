package server_test

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestIdleConnectionsAreClosed(t *testing.T) {
	const (
		request = "GET /healthz HTTP/1.1\r\nHost: broker.test\r\n\r\n"
		preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + "\x00\x00\x00\x04\x00\x00\x00\x00\x00" + "\x00\x00\x00\x04\x01\x00\x00\x00\x00"
		ping    = "\x00\x00\x08\x06\x00\x00\x00\x00\x00" + "12345678"
		// The Rig serves this as the agent serves its listeners and the tunnels that it reads.
		plain = "plain.test:80"
	)
	for _, c := range []struct {
		name, addr, protocol, first, repeated string
		within                                time.Duration
	}{
		{"gRPC, silent", Addr, "h2", preface, "", 2 * time.Minute},
		{"gRPC, only pinging", Addr, "h2", preface, ping, 7 * time.Minute},
		{"boot", BootAddr, "http/1.1", request, "", 3 * time.Minute},
		{"boot over HTTP/2, only pinging", BootAddr, "h2", preface, ping, 3 * time.Minute},
		{"plain HTTP", plain, "", request, "", 3 * time.Minute},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t, "acme")
				r.ServerOptions.Boot.URL, r.ServerOptions.ConnectionAge = "https://boot.broker.test", 5*time.Minute
				r.Start().Serve(plain, r.STS)
				conn, err := r.Net.Dial(t.Context(), "tcp", c.addr)
				r.Must(err)
				defer conn.Close()
				if c.protocol != "" {
					config := r.TLS()
					config.ServerName, _, _ = strings.Cut(c.addr, ":")
					config.NextProtos = []string{c.protocol}
					conn = tls.Client(conn, config)
				}
				_, err = io.WriteString(conn, c.first)
				r.Must(err)
				if lasted := idle(conn, c.repeated, c.within); lasted < time.Minute || lasted >= c.within {
					t.Errorf("it was open for %v, want from a minute to under %v", lasted, c.within)
				}
				r.As(Subject("acme")).Get("acme")
			})
		})
	}
}

// idle sends repeated now and then, and returns how long conn stays open, up to longest.
func idle(conn net.Conn, repeated string, longest time.Duration) time.Duration {
	start, closed := time.Now(), make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn) // However it ends, the connection is over.
		close(closed)
	}()
	for time.Since(start) < longest {
		select {
		case <-closed:
			return time.Since(start)
		case <-time.After(10 * time.Second):
			_, _ = io.WriteString(conn, repeated) // The reader notices a failure.
		}
	}
	return longest
}
