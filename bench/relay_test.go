package bench

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A relayed API is on loopback, behind the built broker and the built agent.
type relayed struct {
	*Rig
	url, base       string
	direct, proxied *http.Transport
	broker, agent   *os.Process
}

func startRelay(b *testing.B) *relayed {
	r := &relayed{Rig: New(b)}
	server := `{"name": "` + strings.Repeat("x", 900) + `", "links": [{"href": "https://127.0.0.1/v1/servers/1"}]},`
	server += strings.Repeat(" ", 1024-len(server))
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		size, _ := strconv.Atoi(req.URL.RawQuery)
		for range size {
			_, _ = io.WriteString(w, server)
		}
	}))
	pair, err := tls.X509KeyPair(r.CA.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1"))
	r.Must(err)
	api.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	api.StartTLS()
	b.Cleanup(api.Close)
	r.url = api.URL + "/v1"
	r.Configure(r.APICredential("acme", API, r.url))

	var addr, agent string
	addr, r.broker = startBroker(r.Rig, []string{"MACHINE_ACME_API_TOKEN=" + APIToken("acme")}, noRateLimit...)
	agent, r.agent = startAgent(r.Rig, addr, "msg=serving", "--ca-bundle-file", r.Path("bundle.crt"))
	r.base = agent + "/relay/acme-api/v1"
	bundle, err := os.ReadFile(r.Path("bundle.crt"))
	r.Must(err)
	r.direct = &http.Transport{TLSClientConfig: r.TLS()}
	r.proxied = &http.Transport{TLSClientConfig: r.TLS(), Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(agent) }}
	r.proxied.TLSClientConfig.RootCAs.AppendCertsFromPEM(bundle)
	return r
}

func (r *relayed) get(transport *http.Transport, base string, kib int) time.Duration {
	req, err := http.NewRequestWithContext(r.TB.Context(), http.MethodGet, fmt.Sprint(base, "/servers?", kib), http.NoBody)
	r.Must(err)
	req.Header.Set("Authorization", "Bearer "+placeholder)
	start := time.Now()
	reply, err := transport.RoundTrip(req)
	r.Must(err)
	defer reply.Body.Close()
	if n, err := io.Copy(io.Discard, reply.Body); err != nil || n != int64(kib)<<10 {
		r.TB.Fatal(reply.Status, n, err)
	}
	return time.Since(start)
}

// BenchmarkRelay makes each call both ways, in turn.
func BenchmarkRelay(b *testing.B) {
	r := startRelay(b)
	var direct, proxied []time.Duration
	for b.Loop() {
		direct, proxied = append(direct, r.get(r.direct, r.url, 1)), append(proxied, r.get(r.proxied, r.url, 1))
	}
	b.ReportMetric(percentile(direct, 50), "direct-ms")
	b.ReportMetric(percentile(proxied, 50)-percentile(direct, 50), "added-ms")
}

// BenchmarkRelayLargeReply takes the base URL, where the agent also rewrites links. It needs Linux.
func BenchmarkRelayLargeReply(b *testing.B) {
	for _, mib := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint(mib, "MiB"), func(b *testing.B) {
			r := startRelay(b)
			b.SetBytes(int64(mib) << 20)
			for b.Loop() {
				r.get(r.direct, r.base, mib<<10)
			}
			b.ReportMetric(memoryMiB(r.Rig, r.broker, "VmHWM"), "broker-peak-MiB")
			b.ReportMetric(memoryMiB(r.Rig, r.agent, "VmHWM"), "agent-peak-MiB")
		})
	}
}
