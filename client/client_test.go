package client_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func issue(t *testing.T, c *client.Client) {
	t.Helper()
	if _, err := c.Issue(t.Context(), "acme", Endpoint); err != nil {
		t.Fatal(err)
	}
}

func served(p *Replica) bool { return strings.Contains(p.Metrics(), `action="Issue"`) }

func TestTypedErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex").Start()
		c := r.Client(Target, Subject("acme"))
		check := func(reference, endpoint string, kind error, code codes.Code, reason string) (requestID string) {
			t.Helper()
			_, err := c.Issue(t.Context(), reference, endpoint)
			failure, ok := errors.AsType[*client.Error](err)
			if !ok || status.Code(err) != code || failure.Reason != reason {
				t.Fatalf("got %#v", err)
			}
			for _, other := range []error{client.ErrDenied, client.ErrInvalid, client.ErrTemporary} {
				if errors.Is(err, other) != errors.Is(kind, other) {
					t.Errorf("%v: wrong about being %q", err, other)
				}
			}
			return failure.RequestID
		}
		if check("globex", Endpoint, client.ErrDenied, codes.PermissionDenied, "NOT_ALLOWED") != r.LastAudit().RequestID || len(r.AuditLines()) != 1 {
			t.Errorf("a denial was retried, or lost its request id: %+v", r.AuditLines())
		}
		check("env:", Endpoint, client.ErrInvalid, codes.InvalidArgument, "INVALID_REQUEST")
		check("acme", "\xff", client.ErrInvalid, codes.InvalidArgument, "INVALID_REQUEST")
		r.Setenv("MACHINE_ACME_ACCESS_KEY_ID", "UNKNOWN")
		check("acme", Endpoint, nil, codes.FailedPrecondition, "UPSTREAM_REFUSED")
		r.Stop()
		check("acme", Endpoint, client.ErrTemporary, codes.Unavailable, "")
	})
}

func TestTimeoutKeepsTheBrokersAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		r.STS.Set(fakests.Faults{Before: func(_ http.ResponseWriter, req *http.Request, _ fakests.Call) bool {
			<-req.Context().Done()
			return true
		}})
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		_, err := r.Client(Target, Subject("acme")).Issue(ctx, "acme", Endpoint)
		Contains(t, fmt.Sprint(err), "UPSTREAM_UNAVAILABLE")
	})
}

func TestRateLimitIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.CallerRate = 0.2
		c := r.Start().Client(Target, Subject("acme"))
		issue(t, c)
		issue(t, c)
		Contains(t, r.Audit.String(), "RATE_LIMITED")
	})
}

func TestFilesAreReadAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		mount := func(token string, ca []byte) {
			r.Mount("identity", map[string]string{"token": token, "ca.crt": string(ca)})
		}
		mount(r.Issuer.Token("first", time.Hour), throwaway.NewCA().PEM)
		c, err := client.New(client.Config{Addr: Target, CAFile: r.Path("identity/ca.crt"), TokenFile: r.Path("identity/token")}, r.Dialer())
		r.Must(err)
		defer c.Close()
		_, err = c.List(t.Context())
		Contains(t, fmt.Sprint(err), "unknown authority")

		for _, token := range []string{"\ufeff" + r.Issuer.Token("second", time.Hour) + "\r\n", ""} {
			mount(token, r.CA.PEM)
			time.Sleep(5 * time.Second)
			if _, err := c.List(t.Context()); err != nil || r.LastAudit().Caller != "second" {
				t.Errorf("%v, as %q", err, r.LastAudit().Caller)
			}
		}
	})
}

func TestClientCertificate(t *testing.T) {
	r := New(t, "acme")
	r.Configure("{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: hosts}, spec: {x509: {caFile: ../ca.crt}}}\n" +
		Credential("acme", "issuer: platform", "issuer: hosts", Subject("acme"), "mc.example"))
	cert, key := r.Start().CA.Issue(x509.ExtKeyUsageClientAuth, "mc.example")
	c, err := client.New(client.Config{
		Addr: Target, CAFile: r.Path("ca.crt"), CertFile: r.Write("mc.crt", string(cert)), KeyFile: r.Write("mc.key", string(key)),
	}, r.Dialer())
	r.Must(err)
	defer c.Close()
	issue(t, c)
}

func TestBadConfig(t *testing.T) {
	r := New(t)
	token := r.Write("token", "t")
	for want, config := range map[string]client.Config{
		"address is missing":    {TokenFile: token},
		"must be HOST:PORT":     {Addr: "broker.test", TokenFile: token},
		"has no identity":       {Addr: Addr},
		"needs both":            {Addr: Addr, CertFile: token},
		"holds no certificate":  {Addr: Addr, TokenFile: token, CAFile: token},
		"save the token alone":  {Addr: Addr, TokenFile: r.Write("prefixed", "Bearer t")},
		"the limit of 16 KiB":   {Addr: Addr, TokenFile: r.Write("long", strings.Repeat("t", 16<<10+1))},
		"no such file or direc": {Addr: Addr, TokenFile: r.Path("absent")},
	} {
		_, err := client.New(config)
		Contains(t, fmt.Sprint(err), want)
	}
}

func TestRoundRobinSurvivesAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		a, b := r.StartOn(r.Net.Listen("a.broker.test:1")), r.StartOn(r.Net.Listen("b.broker.test:1"))
		c := r.Client("a.broker.test:1, b.broker.test:1", Subject("acme"))
		for i := range 200 {
			if i == 100 {
				if !served(a) || !served(b) {
					t.Error("one replica got every call")
				}
				go a.Stop()
			}
			issue(t, c)
			time.Sleep(time.Millisecond)
		}
	})
}

func TestNewReplicaGetsTrafficWithinTheConnectionAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme")
		r.ServerOptions.ConnectionAge = time.Minute
		var next atomic.Value // Where a Service's address leads a new connection.
		next.Store("a:1")
		r.StartOn(r.Net.Listen("a:1"))
		c := r.Client(Target, Subject("acme"), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return r.Net.Dial(ctx, "tcp", next.Load().(string))
		}))
		issue(t, c)
		added := r.StartOn(r.Net.Listen("b:1"))
		next.Store("b:1")
		for range 68 { // gRPC varies the age by a tenth.
			time.Sleep(time.Second)
			issue(t, c)
		}
		if !served(added) {
			t.Error("the new replica got nothing")
		}
	})
}

func TestAWSProvider(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		provider := r.Client(Target, Subject("acme")).AWS("acme", Endpoint)
		want := func(kind error) {
			t.Helper()
			keys, err := provider.Retrieve(t.Context())
			if !errors.Is(err, kind) || err == nil && (keys.Expired() || keys.SessionToken == "" || time.Until(keys.Expires) > 22*time.Minute) {
				t.Errorf("got %v, until %v; want %v", err, keys.Expires, kind)
			}
		}
		for range 100 {
			want(nil)
		}
		if n := len(r.AuditLines()); n != 1 {
			t.Errorf("the broker was asked %d times", n)
		}

		r.Stop()
		time.Sleep(59 * time.Minute)
		want(nil)
		time.Sleep(time.Minute)
		start := time.Now()
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() { want(client.ErrTemporary) })
		}
		if all.Wait(); time.Since(start) > 3*time.Second {
			t.Errorf("the calls failed one after another, in %v", time.Since(start))
		}

		r.Write("token", r.Issuer.Token(Subject("acme"), time.Hour))
		r.Start()
		time.Sleep(5 * time.Second)
		want(nil)
		r.Configure("")
		time.Sleep(time.Minute)
		want(client.ErrDenied)
		r.Stop()
		time.Sleep(time.Second)
		want(client.ErrTemporary) // What was denied does not come back in an outage.
	})
}

func TestWatchFollowsTheTokenAndEndsOnADenial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme").Start()
		c, start := r.Client(Target, Subject("acme")), time.Now()
		time.AfterFunc(48*time.Minute, func() { r.Write("token", r.Issuer.Token(Subject("acme"), time.Hour)) })
		var errs []error
		for _, err := range c.Watch(t.Context(), "acme", Endpoint) {
			if err != nil {
				errs = append(errs, err)
			}
		}
		if lasted := time.Since(start).Round(time.Minute); len(errs) != 1 || !errors.Is(errs[0], client.ErrDenied) || lasted != 108*time.Minute {
			t.Errorf("after %v, which should be when the second token expired: %v", lasted, errs)
		}
	})
}

// depguard sees only direct imports.
func TestClientAndAgentStayLight(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".", "../cmd/credbroker-agent").Output()
	if err != nil {
		t.Fatal(err)
	}
	Contains(t, string(out), "credbroker/internal/agent")
	for _, heavy := range []string{"credbroker/credbroker/broker", "credbroker/credbroker/authz", "aws-sdk-go-v2/service", "k8s.io", "sqlite", "pgx"} {
		if strings.Contains(string(out), heavy) {
			t.Errorf("they link %s", heavy)
		}
	}
}
