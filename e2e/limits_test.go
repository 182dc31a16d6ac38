//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// capped puts a command under a cap on its memory, past which it crashes.
func capped(memory int, words ...string) []string {
	return append([]string{"prlimit", fmt.Sprint("--data=", memory)}, words...)
}

// A cappedBroker serves acme on all its listeners, in 256 MiB.
type cappedBroker struct {
	*world
	addr, metrics, boot string
}

func startCappedBroker(t *testing.T) cappedBroker {
	w := newWorld(t)
	sts := httptest.NewServer(w.STS)
	t.Cleanup(sts.Close)
	w.STS.AddKey(Root("acme"))
	w.STS.AddRole(Role("acme"), fakests.Role{})
	w.Configure(Credential("acme", STSURL, sts.URL) + Bootstrap("acme") + w.APICredential("acme"))
	cmd := w.brokerCommand("127.0.0.1:0", "--bootstrap-listen", "127.0.0.1:0", "--bootstrap-url", "https://127.0.0.1")
	p := w.start(append([]string{
		"MACHINE_ACME_ACCESS_KEY_ID=" + Root("acme").ID, "MACHINE_ACME_SECRET_ACCESS_KEY=" + Root("acme").Secret, "MACHINE_ACME_API_TOKEN=" + APIToken("acme"),
	}, capped(256*mib, cmd.Args[1:]...)...)...)
	return cappedBroker{w, w.await(p, `msg=serving .*addr=(\S+)`), w.await(p, `metrics=(\S+)`), w.await(p, `boot=(\S+)`)}
}

func (b cappedBroker) caller() bareCaller {
	return b.dial(b.addr, b.Issuer.Token(Subject("acme"), time.Hour))
}

func TestLimitsOfRequests(t *testing.T) {
	t.Parallel()
	b := startCappedBroker(t)
	good := b.caller()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()

	message := func(size int) error {
		req := &pb.IssueRequest{Ref: Ref("acme"), Endpoint: Endpoint}
		padding := protowire.AppendTag(nil, 1000, protowire.BytesType)
		padding = protowire.AppendBytes(padding, make([]byte, size-proto.Size(req)-len(padding)-3))
		req.ProtoReflect().SetUnknown(padding)
		_, err := pb.NewCredentialServiceClient(good).Issue(ctx, req)
		return err
	}
	token := func(size int) error {
		claims := b.Issuer.Claims(Subject("acme"), time.Hour)
		claims["pad"] = ""
		claims["pad"] = strings.Repeat("x", (size-len(b.Issuer.Sign(claims)))*3/4-1)
		_, err := b.dial(b.addr, b.Issuer.Sign(claims)).ask(ctx, "acme", Endpoint)
		return err
	}
	endpoint := func(size int) error {
		_, err := good.ask(ctx, "acme", Endpoint+"/"+strings.Repeat("x", size-len(Endpoint)-1))
		return err
	}
	stage := func(data []byte) error {
		_, err := pb.NewBootstrapServiceClient(good).Stage(ctx, &pb.StageRequest{Machine: "worker", Data: data})
		return err
	}
	script := func(size int) []byte { return []byte("#!/bin/sh\n" + strings.Repeat("#", size-11) + "\n") }
	packed := func(size int) error { // Members of 1 MiB, so that a bomb is cheap to make.
		return stage(append(bytes.Repeat(gzipped(t, script(mib)), size/mib), gzipped(t, script(max(size%mib, 11)))...))
	}

	for _, c := range []struct {
		name  string
		try   func(size int) error
		below int
		above map[int]string // what the refusal of each size names
	}{
		{"message", message, 2 * mib, map[int]string{2*mib + 1: "2097152", 300 * mib: "2097152"}},
		{"token", token, 16 * kib, map[int]string{16*kib + 8: "16 KiB", 60 * kib: "16 KiB", 8 * mib: "65536"}},
		{"endpoint", endpoint, 2048, map[int]string{2049: "2048", mib: "2048"}},
		{"boot data", func(size int) error { return stage(script(size)) }, mib, map[int]string{mib + 1: "1 MiB", 2*mib - kib: "1 MiB", 32 * mib: "2097152"}},
		{"packed boot data", packed, mib - 1, map[int]string{mib + 11: "1 MiB", 400 * mib: "1 MiB"}},
	} {
		if err := c.try(c.below); err != nil {
			t.Errorf("%s of %d bytes: %v", c.name, c.below, err)
		}
		for size, limit := range c.above {
			if err := c.try(size); err == nil || !strings.Contains(strings.ReplaceAll(err.Error(), ",", ""), limit) || len(err.Error()) > kib {
				t.Errorf("%s of %d bytes: got %.2000v, want a short refusal that names %s", c.name, size, err, limit)
			}
		}
		if _, err := good.ask(ctx, "acme", Endpoint); err != nil {
			t.Fatalf("after the %s: %v", c.name, err)
		}
	}
}

func gzipped(t *testing.T, data []byte) []byte {
	var out bytes.Buffer
	packer := gzip.NewWriter(&out)
	if _, err := packer.Write(data); err != nil || packer.Close() != nil {
		t.Fatal("gzip failed: ", err)
	}
	return out.Bytes()
}

func TestLimitsOfMetricLabels(t *testing.T) {
	t.Parallel()
	b := startCappedBroker(t)
	agent, _ := b.startAgent()
	good, relay := b.caller(), b.client(b.addr, Subject("acme"))
	boot := &http.Transport{TLSClientConfig: b.TLS()}
	defer boot.CloseIdleConnections()
	scrape := func(rounds int) (text string) {
		for i := range rounds {
			ctx, mark := t.Context(), fmt.Sprintf("marker-%d-%d", rounds, i)
			stranger, forger := b.dial(b.addr, b.Issuer.Token(mark, time.Hour)), b.dial(b.addr, mark)
			refused := func(_ any, err error) {
				if err == nil {
					t.Fatalf("a request with %s succeeded", mark)
				}
			}
			fetch := func(transport http.RoundTripper, url string) {
				_, body, err := httpGet(ctx, transport, url, soakPlaceholder)
				refused(body, err)
			}
			refused(stranger.ask(ctx, "acme", Endpoint))
			refused(forger.ask(ctx, "acme", Endpoint))
			refused(good.ask(ctx, mark, Endpoint))
			refused(good.ask(ctx, "acme", "https://"+mark+".test"))
			refused(nil, good.Invoke(ctx, "/"+mark+"/"+mark, &pb.IssueRequest{}, &pb.IssueResponse{}))
			refused(pb.NewBootstrapServiceClient(good).Stage(ctx, &pb.StageRequest{Machine: mark, Storage: mark, Bootstrap: mark}))
			fetch(relay.Relay("acme-api"), API+"/"+mark)
			fetch(boot, "https://"+b.boot+"/boot/"+mark)
			fetch(http.DefaultTransport, "http://"+b.metrics+"/"+mark)
			fetch(http.DefaultTransport, "http://"+agent+"/credentials/"+mark)
			_, _ = stranger.Close(), forger.Close()
		}
		for _, addr := range []string{b.metrics, agent} {
			_, page, err := httpGet(t.Context(), http.DefaultTransport, "http://"+addr+"/metrics", "")
			b.Must(err)
			text += page
		}
		return text
	}
	few, many := scrape(1), scrape(100)
	Contains(t, many, "NOT_ALLOWED", "ENDPOINT_NOT_PAIRED", "UNAUTHENTICATED", "credbroker_agent_requests_total")
	// Some series appear late, such as a histogram for a limit on rates. One for each input would be 100 more.
	if more := strings.Count(many, "\n") - strings.Count(few, "\n"); strings.Contains(many, "marker") || more >= 100 {
		t.Errorf("%d more lines, or a caller's input, in:\n%s", more, many)
	}
}
