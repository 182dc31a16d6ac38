package server_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const smallLimit = 32 * mib

func metric(r *Rig, name string) int {
	r.TB.Helper()
	synctest.Wait()
	found := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (\S+)$`).FindStringSubmatch(r.Metrics())
	if found == nil {
		r.TB.Fatalf("there is no metric %s", name)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	r.Must(err)
	return int(value)
}

func budgetUsed(r *Rig) int { return metric(r, "credbroker_memory_budget_used_bytes") }

// relay starts a GET, and returns its first reply's error. The call stays open until ctx ends.
func relay(ctx context.Context, c *Caller, credential, path string) error {
	stream, err := c.Relay(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&pb.RelayRequest{Ref: Ref(credential), Head: &pb.HttpRequestHead{Method: "GET", Url: API + path}}) // Recv has the reason.
	_, err = stream.Recv()
	return err
}

// startTwoTenants has one caller serve both. The API's /servers/slow sends its head, and then nothing.
func startTwoTenants(r *Rig) *Caller {
	api := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, "/slow") {
			w.(http.Flusher).Flush()
			<-req.Context().Done()
		}
	})
	r.ServeAPI("globex", api)
	r.Setenv(Variable("acme")+"_API_TOKEN", APIToken("acme"))
	r.Configure(r.APICredential("acme") + r.APICredential("globex", Subject("globex"), Subject("acme")))
	return r.Start().As(Subject("acme"))
}

func TestOneTenantCannotStarveAnotherBehindTheSameCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		r.ServerOptions.MemoryLimit = smallLimit
		shared := startTwoTenants(r)
		r.Must(relay(t.Context(), shared, "globex-api", "/servers"))
		idle := budgetUsed(r)

		flood, stop := context.WithCancel(t.Context())
		outcomes := make(chan error, 200)
		for range cap(outcomes) {
			go func() { outcomes <- relay(flood, shared, "acme-api", "/servers/slow") }()
		}
		for range 40 {
			time.Sleep(250 * time.Millisecond)
			r.Must(relay(t.Context(), shared, "globex-api", "/servers"))
		}
		served := 0
		for range cap(outcomes) {
			if err := <-outcomes; err == nil {
				served++
			} else if Reason(err) != fault.RateLimited || len(status.Convert(err).Details()) != 2 {
				t.Errorf("got %v, want a refusal that advises a retry", err)
			} else {
				Contains(t, err.Error(), "memory budget", "16 MiB", "--memory-limit")
			}
		}
		if served < 5 || served > 16 { // A Credential has a quarter of the budget, and a call takes 250 KiB.
			t.Errorf("%d calls were served at once", served)
		}
		if stop(); budgetUsed(r) != idle {
			t.Errorf("%d bytes are claimed after the flood, and %d were before", budgetUsed(r), idle)
		}
		r.Must(shared.Conn.Close())
		if left := budgetUsed(r); left != 0 {
			t.Errorf("%d bytes are claimed with no connection", left)
		}
	})
}

func TestOneTenantCannotUseUpItsCallersRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		r.ServerOptions.CallerRate = 5
		shared := startTwoTenants(r)
		var err error
		for range 200 {
			err = relay(t.Context(), shared, "acme-api", "/servers")
		}
		if Reason(err) != fault.RateLimited {
			t.Errorf("the flood got %v", err)
		}
		r.Must(relay(t.Context(), shared, "globex-api", "/servers"))
	})
}

func TestUnlistedCallersHaveOneShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.MemoryLimit = smallLimit
		r.Start()
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			_, err = r.As(fmt.Sprint("nobody-", i)).WhoAmI(t.Context(), &pb.WhoAmIRequest{})
		}
		if used := budgetUsed(r); Reason(err) != fault.RateLimited || used > smallLimit/6 {
			t.Errorf("their connections took %d KiB, and then got %v", used/kib, err)
		}
		r.As(Subject("acme")).Get("acme")
	})
}

func TestRepliesThatAreNotReadStayCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.ServerOptions.MemoryLimit = smallLimit
		r.Start()
		deaf := r.Connect(Addr, r.TLS(), grpc.WithStaticStreamWindowSize(64*kib),
			grpc.WithPerRPCCredentials(Header("Bearer "+r.Issuer.Token(Subject("acme"), time.Hour))))
		// The reply has the spec in it.
		spec := `{"cloudProvider": "hetzner", "cloudProviderSpec": {"token": "own", "image": "` + strings.Repeat("x", 300*kib) + `"}}`
		for range 100 {
			stream, err := deaf.Conn.NewStream(t.Context(), &grpc.StreamDesc{}, pb.CredentialService_ResolveProviderSpec_FullMethodName)
			r.Must(err)
			_ = stream.SendMsg(&pb.ResolveProviderSpecRequest{ProviderSpec: spec}) // Some are refused.
			time.Sleep(5 * time.Second)
		}
		if used := budgetUsed(r); used < mib || used > smallLimit/4 || r.LastAudit().Reason != string(fault.RateLimited) {
			t.Errorf("%d KiB are claimed, and the last line is %+v", used/kib, r.LastAudit())
		}
		r.As(Subject("globex")).Get("globex")
	})
}

func TestUnreadRepliesOfSmallCallsStayWithinAShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.MemoryLimit = smallLimit
		r.Start()
		config := r.TLS()
		config.ServerName, config.NextProtos = "broker.test", []string{"h2"}
		raw, err := r.Net.Dial(t.Context(), "tcp", Addr)
		r.Must(err)
		defer raw.Close()
		conn := tls.Client(raw, config)
		_, err = io.WriteString(conn, http2.ClientPreface)
		r.Must(err)
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		frames := http2.NewFramer(conn, nil)
		r.Must(frames.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 0})) // No reply can be sent.
		var block bytes.Buffer
		encoder, token := hpack.NewEncoder(&block), r.Issuer.Token("nobody", time.Hour)
		for id := uint32(1); id < 2000; id += 2 {
			block.Reset()
			for _, h := range [][2]string{
				{":method", "POST"},
				{":scheme", "https"},
				{":authority", "broker.test"},
				{":path", pb.AdminService_WhoAmI_FullMethodName},
				{"content-type", "application/grpc"},
				{"authorization", "Bearer " + token},
			} {
				r.Must(encoder.WriteField(hpack.HeaderField{Name: h[0], Value: h[1]}))
			}
			r.Must(frames.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}))
			r.Must(frames.WriteData(id, true, make([]byte, 5)))
			time.Sleep(3 * time.Second)
		}
		if used := budgetUsed(r); used < mib || used > smallLimit/2/3+128*kib {
			t.Errorf("%d KiB are claimed, want about a third of the budget", used/kib)
		}
		r.Must(raw.Close())
		if left := budgetUsed(r); left != 0 {
			t.Errorf("%d bytes are claimed with no connection", left)
		}
	})
}

func TestABurstOfLargeCallsIsServedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.Boot.URL = "https://boot.broker.test"
		r.Configure(Bootstrap("acme"))
		service := pb.NewBootstrapServiceClient(r.Start().As(Subject("acme")).Conn)
		request := &pb.StageRequest{Machine: "worker", Data: []byte("#!/bin/sh\n" + strings.Repeat("# a line of a script\n", 900*kib/21))}
		outcomes := make(chan error, 50)
		for range cap(outcomes) {
			go func() {
				_, err := service.Stage(t.Context(), request)
				outcomes <- err
			}()
		}
		for range cap(outcomes) {
			r.Must(<-outcomes)
		}
	})
}

func TestACallerLeavesTheUnlistedOnceItIsListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.MemoryLimit = smallLimit
		r.Configure("")
		early := r.Start().As(Subject("acme"))
		early.Refused("acme", fault.NotAllowed)
		r.Configure(Credential("acme"))
		flood := r.As("nobody")
		for range 100 { // These send no message, and fill the share for new calls.
			_, err := flood.Conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, pb.AdminService_WhoAmI_FullMethodName)
			r.Must(err)
		}
		synctest.Wait()
		early.Get("acme")
	})
}

func TestACallThatSendsNoMessageEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		for c, want := range map[*Caller]time.Duration{r.As(Subject("acme")): 30 * time.Second, r.Connect(Addr, r.TLS()): 0} {
			start := time.Now()
			stream, err := c.Conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, pb.CredentialService_Issue_FullMethodName)
			r.Must(err)
			if err := stream.RecvMsg(&pb.IssueResponse{}); err == nil || time.Since(start) != want {
				t.Errorf("after %v, want %v: %v", time.Since(start), want, err)
			}
		}
	})
}

func TestStrangersCannotCrowdOutCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		r.ServerOptions.MemoryLimit, r.ServerOptions.Boot.URL = smallLimit, "https://boot.broker.test"
		early := r.Start().As(Subject("acme"))
		watch, err := early.Watch(t.Context(), &pb.WatchRequest{Ref: Ref("acme"), Endpoint: Endpoint})
		r.Must(err)
		_, err = watch.Recv()
		r.Must(err)

		for range 400 {
			for _, addr := range []string{Addr, BootAddr} {
				conn, err := r.Net.Dial(t.Context(), "tcp", addr)
				r.Must(err)
				t.Cleanup(func() { _ = conn.Close() })
			}
		}
		watcher := healthpb.NewHealthClient(r.Connect(Addr, r.TLS()).Conn)
		for range 200 {
			_, _ = watcher.Watch(t.Context(), &healthpb.HealthCheckRequest{}) // Its connection is closed on the way.
		}
		for listener, least := range map[string]int{"api": 400 - 235, "boot": 400 - 64} {
			if evicted := metric(r, `credbroker_connections_evicted_total{listener="`+listener+`"}`); evicted < least {
				t.Errorf("%s: only %d connections were closed", listener, evicted)
			}
		}
		r.As(Subject("globex")).Get("globex")
		r.Configure(Credential("globex"))
		if _, err := watch.Recv(); Reason(err) != fault.NotAllowed {
			t.Errorf("the stream that was there before got %v, and not the broker's answer", err)
		}
	})
}

func TestIdleConnectionsBorrowWhatCallersDoNotNeed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const evictions = `credbroker_connections_evicted_total{listener="api"}`
		r := New(t)
		r.ServerOptions.MemoryLimit = smallLimit
		shared := startTwoTenants(r)
		for range 220 {
			conn, err := r.Net.Dial(t.Context(), "tcp", Addr)
			r.Must(err)
			t.Cleanup(func() { _ = conn.Close() })
		}
		if evicted := metric(r, evictions); evicted > 0 {
			t.Errorf("an idle broker has closed %d connections", evicted)
		}
		for range 12 {
			r.Must(relay(t.Context(), shared, "acme-api", "/servers/slow"))
		}
		time.Sleep(2 * time.Second)
		if evicted := metric(r, evictions); evicted < 40 {
			t.Errorf("a busy broker has closed only %d connections", evicted)
		}
	})
}

func TestCompressedRequests(t *testing.T) {
	r := New(t, "acme").Start()
	acme := r.As(Subject("acme"))
	_, err := acme.Issue(t.Context(), &pb.IssueRequest{Ref: Ref("acme"), Endpoint: Endpoint}, grpc.UseCompressor(gzip.Name))
	r.Must(err)
	err = sendRaw(t.Context(), acme, pb.CredentialService_Issue_FullMethodName, field(2, make([]byte, 3*mib)), grpc.UseCompressor(gzip.Name))
	if status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a message that unpacks past the limit got %v", err)
	}
}

func TestAMessageOfTooManyFieldsIsRefusedAndRecorded(t *testing.T) {
	r := New(t, "acme").Start()
	files := (&pb.StageRequest{}).ProtoReflect().Descriptor().Fields().ByName("files").Number()
	err := sendRaw(t.Context(), r.As(Subject("acme")), pb.BootstrapService_Stage_FullMethodName, bytes.Repeat(field(files, nil), fieldLimit+1))
	Contains(t, err.Error(), "InvalidArgument", "8192 fields")
	Contains(t, r.LastAudit().Detail, "8192 fields")
}
