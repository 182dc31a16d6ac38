//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/digitalocean/godo"
	"github.com/hetznercloud/hcloud-go/v2/hcloud"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	hetznerURL, oceanURL = "https://api.hetzner.test/v1", "https://api.digitalocean.test/"
	realToken            = "0123456789-the-real-token-marker-0123456789"
)

// A serverAPI lists and creates as Hetzner and DigitalOcean do, for the tokens that it knows.
type serverAPI struct {
	mu      sync.Mutex
	servers map[string][]map[string]any // by token
}

func (s *serverAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	token, kind := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), strings.TrimSuffix(filepath.Base(r.URL.Path), "s")
	reply := map[string]any{"debug": r.Header} // A careless API says back what it was sent.
	var server map[string]any
	switch {
	case token != realToken && token != "the-tenants-own":
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method == http.MethodPost && json.NewDecoder(r.Body).Decode(&server) == nil:
		server = map[string]any{"id": 1 + len(s.servers[token+kind]), "name": server["name"]}
		s.servers[token+kind], reply[kind], reply["action"] = append(s.servers[token+kind], server), server, map[string]any{"id": 1}
		w.WriteHeader(http.StatusCreated)
	default:
		reply[kind+"s"] = s.servers[token+kind]
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// serveHosts puts a handler behind HTTPS names, which a proxy of the test's own
// leads to. It returns the variables for a program that is to reach them.
func (w *world) serveHosts(handler http.Handler, hosts ...string) []string {
	pair, err := tls.X509KeyPair(w.CA.Issue(x509.ExtKeyUsageServerAuth, hosts...))
	w.Must(err)
	api := httptest.NewUnstartedServer(handler)
	api.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	api.StartTLS()
	w.t.Cleanup(api.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
		if conn, err := net.Dial("tcp", api.Listener.Addr().String()); err == nil {
			tunnel.Pass(w.t.Context(), rw, conn)
		}
	}))
	w.t.Cleanup(proxy.Close)
	return []string{"HTTPS_PROXY=" + proxy.URL, "SSL_CERT_FILE=" + w.Path("ca.crt")}
}

// tap passes connections on to addr, and keeps all that comes back.
func (w *world) tap(addr string) (string, *Sink) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.Must(err)
	w.t.Cleanup(func() { _ = listener.Close() })
	pair, err := tls.LoadX509KeyPair(w.Path("tls.crt"), w.Path("tls.key"))
	w.Must(err)
	config, seen := w.TLS(), &Sink{}
	config.Certificates, config.NextProtos = []tls.Certificate{pair}, []string{"h2"}
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			if out, err := tls.Dial("tcp", addr, config); err == nil {
				in := tls.Server(raw, config)
				go func() { _, _ = io.Copy(out, in); _ = out.Close() }()
				go func() { _, _ = io.Copy(io.MultiWriter(seen, in), out); _ = in.Close() }()
			}
		}
	}()
	return listener.Addr().String(), seen
}

// apiClients is a controller. It names its servers after its tokens, to see that those stay as they are.
func apiClients(ctx context.Context) error {
	for _, url := range []string{hetznerURL, os.Getenv("HCLOUD_ENDPOINT")} {
		hetzner := hcloud.NewClient(hcloud.WithEndpoint(url), hcloud.WithToken(os.Getenv("HZ_TOKEN")), hcloud.WithDebugWriter(os.Stdout))
		if _, _, err := hetzner.Server.Create(ctx, hcloud.ServerCreateOpts{
			Name: os.Getenv("HZ_TOKEN"), ServerType: &hcloud.ServerType{Name: "cx22"}, Image: &hcloud.Image{Name: "debian-12"},
		}); err != nil {
			return err
		}
		servers, err := hetzner.Server.All(ctx)
		if err != nil {
			return err
		}
		fmt.Println("hcloud lists", len(servers), servers[0].Name == os.Getenv("HZ_TOKEN"))
		_, _, err = hetzner.Server.ResetPassword(ctx, servers[0])
		fmt.Println("hcloud is told:", err)
	}
	ocean := godo.NewFromToken(os.Getenv("DO_TOKEN"))
	if err := godo.SetBaseURL(oceanURL)(ocean); err != nil {
		return err
	}
	if _, _, err := ocean.Droplets.Create(ctx, &godo.DropletCreateRequest{Name: os.Getenv("DO_TOKEN")}); err != nil {
		return err
	}
	droplets, _, err := ocean.Droplets.List(ctx, nil)
	if err != nil {
		return err
	}
	fmt.Println("godo lists", len(droplets), droplets[0].Name == os.Getenv("DO_TOKEN"))
	_, _, err = ocean.Kubernetes.GetCredentials(ctx, "1", &godo.KubernetesClusterCredentialsGetRequest{})
	fmt.Println("godo is told:", err)
	return nil
}

func TestAPITokensStayInTheBroker(t *testing.T) {
	w := newWorld(t)
	var documents strings.Builder
	for _, name := range []string{"hetzner", "digitalocean"} {
		text, err := os.ReadFile("../deploy/examples/" + name + ".yaml")
		w.Must(err)
		documents.WriteString("---\n" + strings.NewReplacer("hetzner.cloud", "hetzner.test", "digitalocean.com", "digitalocean.test",
			"api: hetzner", "api: hetzner, endpointEnv: HCLOUD_ENDPOINT").Replace(string(text)))
	}
	w.Configure(documents.String())
	w.env = append(w.env, w.serveHosts(&serverAPI{servers: map[string][]map[string]any{}}, "api.hetzner.test", "api.digitalocean.test")...)
	command := w.brokerCommand("127.0.0.1:0")
	command.Env = append([]string{"MACHINE_ACME_HETZNER_TOKEN=" + realToken, "MACHINE_ACME_DO_TOKEN=" + realToken}, command.Env...)
	broker := w.launch(command)
	addr, traffic := w.tap(w.await(broker, `msg=serving .*addr=(\S+)`))
	w.env = append(w.env, "CREDBROKER_ADDR="+addr, w.as(Subject("acme")), "TMPDIR="+w.Dir)

	client := w.start("credbroker-agent", "--log-level", "debug", "--", "sh", "-ec", `
		"$0" api-clients
		curl -fsSv -H "Authorization: Bearer $HZ_TOKEN" -d '{"name": "by-curl"}' `+hetznerURL+`/servers
		curl -fsS --compressed -r 0-40 -H "Authorization: Bearer $HZ_TOKEN" `+hetznerURL+`/servers
		curl -fsS -H "Authorization: Bearer the-tenants-own" -d '{"name": "own"}' `+hetznerURL+`/servers
		curl -sS -H "Authorization: Bearer $HZ_TOKEN" -H "Host: api.digitalocean.test" `+hetznerURL+`/servers
		curl -sS -H "Authorization: Bearer $HZ_TOKEN" -w 'another host: %{http_code}\n' -o /dev/null `+oceanURL+`v2/droplets
		env; cat /proc/$PPID/environ "$SSL_CERT_FILE"; echo all done; exec sleep 60`, os.Args[0])
	w.await(client, "all done")
	Contains(t, client.out.String(), "hcloud lists 1 true", "hcloud lists 2 true", "godo lists 1 true", `{"id":3,"name":"by-curl"}]`, `{"id":1,"name":"own"}`,
		"hcloud is told: credbroker: REQUEST_NOT_ALLOWED", "godo is told: GET "+oceanURL+"v2/kubernetes/clusters/1/credentials: 403", "WRONG_HOST", "another host: 403")
	Contains(t, traffic.String(), "by-curl", "Bearer ****")

	places := map[string]string{"the output": client.out.String(), "the traffic": traffic.String(), "the broker's log": broker.out.String()}
	w.Must(filepath.WalkDir(w.Dir, func(path string, _ fs.DirEntry, err error) error {
		text, _ := os.ReadFile(path) //nolint:gosec // A directory has no text.
		places[path] = string(text)
		return err
	}))
	for place, text := range places {
		if strings.Contains(text, "real-token-marker") || strings.Contains(place, "ca-bundle") && strings.Contains(text, "PRIVATE KEY") {
			t.Errorf("a secret is in %s", place)
		}
	}
	_ = client.stop(syscall.SIGTERM) // The status is the signal's.

	sidecar := w.start("credbroker-agent", "--listen", "127.0.0.1:0", "--placeholder-file", "placeholder", "--ca-bundle-file", "bundle.crt")
	curl := []string{
		"HTTPS_PROXY=http://" + w.await(sidecar, `msg=serving .*addr=(\S+)`), "SSL_CERT_FILE=bundle.crt",
		"sh", "-c", `curl -fsS -H "Authorization: Bearer $(cat placeholder)" ` + oceanURL + "v2/droplets",
	}
	Contains(t, w.run(curl...), `"droplets":[{"id":1`)
	Contains(t, w.run(w.as(Operator), "credctl", "suspend", "--tenant", "acme"), "never leaves the broker")
	Contains(t, w.fails(curl...), "403")
	Contains(t, w.fails("credctl", "get", "acme-hetzner", "--endpoint", hetznerURL), "RELAY_ONLY")
}
