package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	derived "github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// interceptAddress is where the agent answers for the API's name. The API itself is at 127.0.0.1.
const interceptAddress = "127.0.7.1"

// BenchmarkIntercept has one agent serve a caller of 10,000 Credentials, with a call by each one's placeholder.
// Each Credential also pairs a host of its own, which is never called. It needs Linux.
func BenchmarkIntercept(b *testing.B) {
	r := New(b)
	const root = "the-root-of-the-benchmarks"
	port := serveAtLocalhost(r, func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+root {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, strings.Repeat("x", 1024))
	})
	api := "https://localhost:" + port + "/v1"
	for first := 0; first < tenants; first += 1000 {
		var documents strings.Builder
		for i := first; i < first+1000; i++ {
			documents.WriteString(r.APICredential(tenant(i), Subject(tenant(i)), "platform",
				Variable(tenant(i))+"_API", "MACHINE_ALL", API, api+", https://api."+tenant(i)+".cloud.test/v1"))
		}
		r.Write(fmt.Sprintf("config/%d.yaml", first), documents.String())
	}
	broker, _ := startBroker(r, []string{"MACHINE_ALL_TOKEN=" + root},
		append([]string{"--placeholder-key-file", r.Path("placeholder.key")}, noRateLimit...)...)
	_, agent := start(r, "msg=intercepting", []string{"HOME=" + r.Dir}, "../bin/credbroker-agent",
		"--intercept", r.Path("shared"), "--state-dir", r.Path("state"), "--intercept-address", interceptAddress,
		"--listen", "127.0.0.1:0", "--addr", broker, "--ca-file", r.Path("ca.crt"),
		"--token-file", r.Write("token", r.Issuer.Token("platform", time.Hour)))
	hosts, err := os.ReadFile(r.Path("shared/hosts"))
	r.Must(err)
	if names := strings.Count(string(hosts), interceptAddress); names != tenants+1 {
		b.Fatalf("the hosts file has %d names", names)
	}

	controller := intercepted(r, port)
	for b.Loop() {
		each(r, tenants, func(i int) error {
			token := derived.New(secret.New(PlaceholderKey), tenant(i), tenant(i)+"-api", 1).Secret()
			return postWith(b.Context(), controller, api+"/servers", token.Reveal())
		})
	}
	fmt.Println()
	peak := memoryMiB(r, agent, "VmHWM")
	target("one agent, a caller of 10,000 Credentials: peak resident MiB", peak, peak < 64, "under 64")
	b.ReportMetric(peak, "agent-peak-MiB")
}

// intercepted returns the transport of a controller whose hosts file leads to the agent.
func intercepted(r *Rig, port string) *http.Transport {
	roots, err := pemfile.ReadPool(r.Path("shared/ca.crt"))
	r.Must(err)
	return &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, MaxIdleConnsPerHost: clients,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, interceptAddress+":"+port)
		},
	}
}

// serveAtLocalhost serves an API over TLS, and returns its port.
func serveAtLocalhost(r *Rig, handler http.HandlerFunc) (port string) {
	pair, err := tls.X509KeyPair(r.CA.Issue(x509.ExtKeyUsageServerAuth, "localhost"))
	r.Must(err)
	api := httptest.NewUnstartedServer(handler)
	api.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	api.StartTLS()
	r.TB.Cleanup(api.Close)
	_, port, _ = net.SplitHostPort(api.Listener.Addr().String())
	return port
}

func postWith(ctx context.Context, transport http.RoundTripper, url, token string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"name": "worker"}`))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	reply, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %.300s", reply.Status, body)
	}
	return err
}
