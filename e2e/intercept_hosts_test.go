//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// isolatedNetwork begins the addresses that an isolated test has on its loopback interface, besides 127.0.0.0/8.
// They are reserved for documentation.
const isolatedNetwork = "192.0.2."

// outsider is the address that directClient calls from.
const outsider = isolatedNetwork + "254"

// mountHosts gives the test and its processes an /etc/hosts of their own.
func (r *interceptRig) mountHosts() {
	hostname, err := os.Hostname()
	r.Must(err)
	replaceHosts(r.t, r.Write("hosts", "127.0.0.1 localhost "+hostname+"\n"))
}

// addressOf gives a host an address and a line in /etc/hosts, unless it has them.
func (r *interceptRig) addressOf(host string) string {
	if r.addresses[host] == "" {
		r.addresses[host] = fmt.Sprint(isolatedNetwork, 10+len(r.addresses))
		hosts, err := os.OpenFile(r.Path("hosts"), os.O_WRONLY|os.O_APPEND, 0)
		r.Must(err)
		defer hosts.Close()
		_, err = fmt.Fprintln(hosts, r.addresses[host], host)
		r.Must(err)
	}
	return r.addresses[host]
}

// serveAt serves a cloud at origins such as https://keystone.example:5000. The broker and the agent find them in
// /etc/hosts, and have the rig's CA as their system's.
func (r *interceptRig) serveAt(cloud http.Handler, origins ...string) {
	r.t.Helper()
	for _, origin := range origins {
		u, err := url.Parse(origin)
		r.Must(err)
		listener, err := net.Listen("tcp", net.JoinHostPort(r.addressOf(u.Hostname()), cmp.Or(u.Port(), u.Scheme)))
		r.Must(err)
		server := &httptest.Server{
			Listener: listener,
			Config:   &http.Server{Handler: r.recording(cloud), ReadHeaderTimeout: time.Minute},
		}
		r.t.Cleanup(server.Close)
		if u.Scheme == "http" {
			server.Start()
			continue
		}
		pair, err := tls.X509KeyPair(r.CA.Issue(x509.ExtKeyUsageServerAuth, u.Hostname()))
		r.Must(err)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
		server.StartTLS()
	}
}

// frontAt is serveAt for a program, such as moto or Keystone, that answers plain HTTP at the host of backend.
// The program gets each request's own Host header, so a signature stays valid.
func (r *interceptRig) frontAt(backend string, origins ...string) {
	r.t.Helper()
	r.serveAt(r.proxyTo(backend), origins...)
}

func (r *interceptRig) proxyTo(backend string) *httputil.ReverseProxy {
	r.t.Helper()
	u, err := url.Parse(backend)
	r.Must(err)
	return &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = u.Scheme, u.Host, p.In.URL.RawQuery
			p.SetXForwarded()
		},
		// An idle connection would block Keystone's one thread.
		Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true},
	}
}

func (r *interceptRig) recording(cloud http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasPrefix(req.RemoteAddr, outsider+":") {
			text, err := httputil.DumpRequest(req, true)
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			_, _ = r.received.Write(append(text, '\n')) // Nothing makes this Sink fail.
		}
		cloud.ServeHTTP(w, req)
	})
}

// directClient returns a client that reaches the clouds with no agent between.
func (r *interceptRig) directClient() *http.Client {
	r.t.Helper()
	return r.clientFor("hosts", "ca.crt", &net.TCPAddr{IP: net.ParseIP(outsider)})
}

// clientFor returns a client that knows only the hosts and the CAs in two of the rig's files.
func (r *interceptRig) clientFor(hostsFile, caFile string, from net.Addr) *http.Client {
	r.t.Helper()
	bundle, err := os.ReadFile(r.Path(caFile))
	r.Must(err)
	roots, err := pemfile.Pool(bundle)
	r.Must(err)
	transport := &http.Transport{
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			address, err := lookUpIn(r.Path(hostsFile), address)
			if err != nil {
				return nil, err
			}
			return (&net.Dialer{LocalAddr: from}).DialContext(ctx, network, address)
		},
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: time.Minute}
}

// lookUpIn replaces the name in HOST:PORT with its first address in a hosts file.
func lookUpIn(hostsFile, address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || net.ParseIP(host) != nil {
		return address, err
	}
	hosts, err := os.ReadFile(hostsFile)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(hosts)) {
		entry, _, _ := strings.Cut(line, "#")
		if fields := strings.Fields(entry); slices.Contains(fields, host) {
			return net.JoinHostPort(fields[0], port), nil
		}
	}
	return "", fmt.Errorf("%s is not in %s", host, hostsFile)
}
