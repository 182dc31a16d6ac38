//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A siege is a broker and an agent with the chart's memory limits.
// The tenant acme floods them. The tenant globex shares acme's caller and agent, and has a caller of its own too.
type siege struct {
	*world
	broker, agent                  *process
	addr, metrics, boot, agentAddr string
	agentMetrics, api              string
}

func startSiege(t *testing.T) *siege {
	s := &siege{world: newWorld(t)}
	sts := httptest.NewServer(s.STS)
	t.Cleanup(sts.Close)
	s.STS.AddKey(Root("globex"))
	s.STS.AddRole(Role("globex"), fakests.Role{})

	reply := []byte(strings.Repeat("a line of an ordinary download\n", 4*mib/31+1))[:4*mib]
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(r.URL.RawQuery)
		_, _ = w.Write(reply[:size])
	}))
	pair, err := tls.X509KeyPair(s.CA.Issue(x509.ExtKeyUsageServerAuth, "127.0.0.1"))
	s.Must(err)
	api.TLS, api.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, log.New(io.Discard, "", 0)
	api.StartTLS()
	t.Cleanup(api.Close)
	s.api = api.URL + "/v1"

	s.Configure(s.APICredential("acme", API, s.api) + s.APICredential("acme-direct", API, s.api) + Bootstrap("acme") +
		s.APICredential("globex", API, s.api, Subject("globex"), Subject("acme")) + Credential("globex", STSURL, sts.URL) + Bootstrap("globex"))
	env := []string{"MACHINE_GLOBEX_ACCESS_KEY_ID=" + Root("globex").ID, "MACHINE_GLOBEX_SECRET_ACCESS_KEY=" + Root("globex").Secret}
	for _, tenant := range []string{"acme", "acme-direct", "globex"} {
		env = append(env, Variable(tenant)+"_API_TOKEN="+APIToken(tenant))
	}
	// With no limit on rates, only the budget stands in the flood's way.
	cmd := s.brokerCommand("127.0.0.1:0", "--bootstrap-listen", "127.0.0.1:0", "--bootstrap-url", "https://127.0.0.1", "--caller-rate", "0")
	s.broker = s.start(append(append(env, "CREDBROKER_MEMORY_LIMIT=512Mi"), cmd.Args[1:]...)...)
	s.addr, s.metrics, s.boot = s.await(s.broker, `msg=serving .*addr=(\S+)`), s.await(s.broker, `metrics=(\S+)`), s.await(s.broker, `boot=(\S+)`)
	s.agent = s.start(s.as(Subject("acme")), "CREDBROKER_ADDR="+s.addr, "CREDBROKER_PLACEHOLDER="+soakPlaceholder, "CREDBROKER_MEMORY_LIMIT=128Mi",
		"credbroker-agent", "--listen", "127.0.0.1:0", "--metrics-listen", "127.0.0.1:0")
	s.agentAddr, s.agentMetrics = s.await(s.agent, `msg=serving .*addr=(\S+)`), s.await(s.agent, `metrics=(\S+)`)
	return s
}

func (w *world) peakMiB(p *process) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	w.Must(err)
	found := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	if found == nil {
		w.t.Fatalf("%q has ended", p.Args)
	}
	peak, err := strconv.Atoi(string(found[1]))
	w.Must(err)
	return peak / 1024
}

// download reads a relayed reply, after a pause.
func download(ctx context.Context, transport http.RoundTripper, base string, size int, pause time.Duration) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint(base, "/servers?", size), http.NoBody)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+soakPlaceholder)
	reply, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(reply.Body)
		return fmt.Errorf("%s: %s", reply.Status, text)
	}
	time.Sleep(pause)
	if n, err := io.Copy(io.Discard, reply.Body); err != nil || n != int64(size) {
		return fmt.Errorf("the reply broke off after %d bytes: %w", n, err)
	}
	return nil
}

// atOnce makes n calls. Each must succeed, or fail with one of the expected texts.
func (s *siege) atOnce(what string, n int, expected []string, call func() error) (succeeded int) {
	var calls sync.WaitGroup
	var good, unexpected atomic.Int32
	for range n {
		calls.Go(func() {
			err := call()
			if err == nil {
				good.Add(1)
				return
			}
			for _, text := range expected {
				if strings.Contains(err.Error(), text) {
					return
				}
			}
			if unexpected.Add(1) <= 3 {
				s.t.Errorf("%s: %.300v", what, err)
			}
		})
	}
	calls.Wait()
	s.t.Logf("%s: %d of %d succeeded", what, good.Load(), n)
	return int(good.Load())
}

// secondTenant makes each kind of request until ctx ends, over old connections and new ones.
func (s *siege) secondTenant(ctx context.Context) {
	token := s.Issuer.Token(Subject("globex"), time.Hour)
	own, background := s.dial(s.addr, token), context.WithoutCancel(ctx)
	fresh := &http.Transport{DisableKeepAlives: true}
	var kinds sync.WaitGroup
	for kind, request := range map[string]func() error{
		"Issue": func() error {
			_, err := own.ask(background, "globex", Endpoint)
			return err
		},
		"Issue on a new connection": func() error {
			conn := s.dial(s.addr, token)
			defer conn.Close()
			_, err := conn.ask(background, "globex", Endpoint)
			return err
		},
		"Stage": func() error {
			_, err := pb.NewBootstrapServiceClient(own).Stage(background, &pb.StageRequest{Machine: "worker", Data: []byte("#cloud-config\nruncmd: [ls]\n")})
			if err == nil {
				_, err = pb.NewBootstrapServiceClient(own).Release(background, &pb.ReleaseRequest{Machine: "worker"})
			}
			return err
		},
		"a relayed call through the flooded agent": func() error {
			return download(background, fresh, "http://"+s.agentAddr+"/relay/globex-api/v1", kib, 0)
		},
		"the broker's probe": func() error {
			_, _, err := httpGet(background, fresh, "http://"+s.metrics+"/readyz", "")
			return err
		},
	} {
		kinds.Go(func() {
			rounds, slowest := 0, time.Duration(0)
			for ; ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
				start := time.Now()
				if err := request(); err != nil {
					s.t.Errorf("the second tenant's %s: %v", kind, err)
					return
				}
				rounds, slowest = rounds+1, max(slowest, time.Since(start))
			}
			s.t.Logf("the second tenant's %s succeeded %d times, the slowest in %v", kind, rounds, slowest.Round(time.Millisecond))
		})
	}
	kinds.Wait()
}

func (s *siege) checkPeaks() {
	broker, agent := s.peakMiB(s.broker), s.peakMiB(s.agent)
	s.t.Logf("peak resident memory: the broker %d MiB, the agent %d MiB", broker, agent)
	if broker >= 400 || agent >= 100 {
		s.t.Error("the broker must stay under 400 MiB, and the agent under 100 MiB")
	}
}

// These two run alone, since they take the whole machine.

func TestMemoryOfOrdinaryDownloads(t *testing.T) {
	s := startSiege(t)
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	s.atOnce("downloads to a slow controller", 200, nil, func() error {
		return download(t.Context(), transport, "http://"+s.agentAddr+"/relay/acme-api/v1", 4*mib, 6*time.Second)
	})
	s.checkPeaks()
}

func TestMemoryUnderEveryFloodAtOnce(t *testing.T) {
	s := startSiege(t)
	ctx, stop := context.WithCancel(t.Context())
	var floods, bystander sync.WaitGroup
	bystander.Go(func() { s.secondTenant(ctx) })
	for _, flood := range s.floods() {
		floods.Go(flood)
	}
	floods.Wait()
	stop()
	bystander.Wait()
	s.checkPeaks()
}
