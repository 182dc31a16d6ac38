package server_test

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestCertificateRotation(t *testing.T) {
	r := New(t)
	mount := func(name string, whole bool) {
		cert, key := r.CA.Issue(x509.ExtKeyUsageServerAuth, name, "broker.test")
		if !whole {
			_, key = r.CA.Issue(x509.ExtKeyUsageServerAuth, name)
		}
		r.Mount("tls", map[string]string{"tls.crt": string(cert), "tls.key": string(key)})
	}
	want := func(name string) {
		t.Helper()
		var p peer.Peer
		_, err := r.As("anyone").WhoAmI(t.Context(), &pb.WhoAmIRequest{}, grpc.Peer(&p))
		r.Must(err)
		if got := p.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].DNSNames[0]; got != name {
			t.Errorf("the server showed %s, want %s", got, name)
		}
	}
	mount("first", true)
	r.ServerOptions.CertFile, r.ServerOptions.KeyFile = r.Path("tls/tls.crt"), r.Path("tls/tls.key")
	r.Start()
	want("first")
	mount("second", true)
	want("second")
	mount("third", false)
	want("second")
	r.Mount("tls", map[string]string{"tls.crt": "-----BEGIN CERTIFICATE-----\nMIIB"})
	want("second")
	Contains(t, r.Log.String(), "the last good one stays in use")
}

func TestPlaintextIsRefused(t *testing.T) {
	r := New(t).Start()
	conn, err := grpc.NewClient("passthrough:///"+Addr, r.Dialer(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	r.Must(err)
	defer conn.Close()
	if _, err := pb.NewAdminServiceClient(conn).WhoAmI(t.Context(), &pb.WhoAmIRequest{}); Reason(err) != "gRPC Unavailable" {
		t.Errorf("got %v", err)
	}
}

func TestStopLetsCallsFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		r.STS.Set(fakests.Faults{Before: func(http.ResponseWriter, *http.Request, fakests.Call) bool {
			go r.Stop()
			time.Sleep(3 * time.Second)
			if status, _ := r.Get("/readyz"); status != http.StatusServiceUnavailable {
				t.Errorf("/readyz says %d while stopping", status)
			}
			return false
		}})
		r.As(Subject("acme")).Get("acme")
	})
}

func TestDrainDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.DrainDelay = 5 * time.Second
		_, err := healthpb.NewHealthClient(r.Start().As("anyone").Conn).Watch(t.Context(), &healthpb.HealthCheckRequest{})
		r.Must(err)
		start := time.Now()
		go r.Stop()
		time.Sleep(4 * time.Second)
		r.As(Subject("acme")).Get("acme")
		time.Sleep(2 * time.Second)
		if r.Stop(); time.Since(start) > 6*time.Second {
			t.Errorf("an open stream held the stop up for %v", time.Since(start))
		}
	})
}

func TestTraces(t *testing.T) {
	r, spans := New(t, "acme"), tracetest.NewSpanRecorder()
	r.ServerOptions.Traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	r.Start().As(Subject("acme")).Get("acme")
	r.Stop()
	if ended := spans.Ended(); len(ended) != 1 || ended[0].Name() != "credbroker.v1.CredentialService/Issue" {
		t.Errorf("got %v", ended)
	}
}

func TestMetrics(t *testing.T) {
	r := New(t, "acme").Start()
	acme := r.As(Subject("acme"))
	acme.Get("acme")
	acme.Get("acme")
	for i := range 3 {
		_, _ = acme.Try("acme", fmt.Sprintf("https://%d.tenant.example", i))
	}
	Contains(t, r.Metrics(),
		`credbroker_decisions_total{action="Issue",reason="",verdict="allow"} 2`,
		`credbroker_decisions_total{action="Issue",reason="ENDPOINT_NOT_PAIRED",verdict="deny"} 3`,
		`credbroker_cache_requests_total{result="hit"} 1`,
		`credbroker_upstream_call_duration_seconds_count{provider="aws",result="OK"} 1`,
		`grpc_server_handled_total{grpc_code="PermissionDenied",grpc_method="Issue"`)
}
