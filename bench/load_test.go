// Package bench measures the built binaries, beside an empty gRPC call, nginx and Vault. Use 'make bench'.
package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const clients = 32

// A result is what one spell of load came to.
type result struct {
	perSecond, p99 float64
	// These are microseconds of CPU for each call.
	servers [2]float64
	load    float64
}

// drive has each client call, one call after another, for a while. It ends the benchmark at a failure.
func drive(r *Rig, c *contender, clients int, d time.Duration) (spell result) {
	times, failures := make([][]time.Duration, clients), make([]error, clients)
	var running sync.WaitGroup
	for i, server := range c.servers {
		spell.servers[i] = cpuMicros(r, server.Pid)
	}
	start, loadCPU := time.Now(), cpuMicros(r, os.Getpid())
	for i := range clients {
		running.Go(func() {
			for last := time.Now(); last.Sub(start) < d && failures[i] == nil; {
				failures[i] = c.call(context.Background(), i)
				now := time.Now()
				times[i], last = append(times[i], now.Sub(last)), now
			}
		})
	}
	running.Wait()
	took := time.Since(start)
	for _, err := range failures {
		r.Must(err)
	}
	all := slices.Concat(times...)
	calls := float64(len(all))
	for i, server := range c.servers {
		spell.servers[i] = (cpuMicros(r, server.Pid) - spell.servers[i]) / calls
	}
	spell.load = (cpuMicros(r, os.Getpid()) - loadCPU) / calls
	spell.perSecond, spell.p99 = calls/took.Seconds(), percentile(all, 99)
	return spell
}

// percentile is in milliseconds.
func percentile(times []time.Duration, p int) float64 {
	slices.Sort(times)
	return times[len(times)*p/100].Seconds() * 1000
}

// each does n things, with all clients at work.
func each(r *Rig, n int, do func(i int) error) {
	var next atomic.Int64
	failures := make([]error, clients)
	var running sync.WaitGroup
	for c := range clients {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < n && failures[c] == nil; i = int(next.Add(1)) - 1 {
				failures[c] = do(i)
			}
		})
	}
	running.Wait()
	for _, err := range failures {
		r.Must(err)
	}
}

// tokenOf is 1 KB long, like a pod's.
func tokenOf(r *Rig, subject string) Header {
	claims := r.Issuer.Claims(subject, time.Hour)
	claims["padding"] = strings.Repeat("x", 440)
	return Header("Bearer " + r.Issuer.Sign(claims))
}

// connect returns clients that each have a TLS connection of their own.
func connect(r *Rig, addr string, n int, options ...grpc.DialOption) (all []pb.CredentialServiceClient, closeAll func()) {
	var conns []*grpc.ClientConn
	// These are the windows of package client. The floor is called with them too.
	options = append(options, grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(4<<20))
	for range n {
		conn, err := grpc.NewClient(addr, append(options, grpc.WithTransportCredentials(credentials.NewTLS(r.TLS())))...)
		r.Must(err)
		conn.Connect()
		conns, all = append(conns, conn), append(all, pb.NewCredentialServiceClient(conn))
	}
	closeAll = func() {
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
	r.TB.Cleanup(closeAll)
	return all, closeAll
}

// dial returns one connection that logs in with a token.
func dial(r *Rig, addr string, token Header) *grpc.ClientConn {
	conn, err := grpc.NewClient(addr, grpc.WithPerRPCCredentials(token), grpc.WithTransportCredentials(credentials.NewTLS(r.TLS())))
	r.Must(err)
	r.TB.Cleanup(func() { _ = conn.Close() })
	return conn
}

// instantSTS checks nothing, and answers at once with a session of a real one's size.
type instantSTS struct {
	url   string
	calls atomic.Int64
}

const stsReply = `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASIA%[1]s</AccessKeyId><SecretAccessKey>%[1]s%[1]s</SecretAccessKey>` +
	`<SessionToken>%[1]s%s</SessionToken><Expiration>%s</Expiration></Credentials><AssumedRoleUser><Arn>arn:aws:sts::111122223333:assumed-role/machines/bench</Arn>` +
	`<AssumedRoleId>AROABENCH:bench</AssumedRoleId></AssumedRoleUser></AssumeRoleResult></AssumeRoleResponse>`

func startSTS(r *Rig) *instantSTS {
	sts, padding := &instantSTS{}, strings.Repeat("x", 750)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		sts.calls.Add(1)
		_, _ = fmt.Fprintf(w, stsReply, rand.Text()[:16], padding, time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
	}))
	r.TB.Cleanup(server.Close)
	sts.url = server.URL
	return sts
}

func tenant(i int) string { return fmt.Sprint("t", i) }

// document returns a tenant's Credential, with a session policy of its own. Unless
// oldNew says otherwise all have one root, since an environment holds no 100,000.
func (s *instantSTS) document(i int, oldNew ...string) string {
	return Credential(tenant(i), append(oldNew, Variable(tenant(i)), "MACHINE_ALL", STSURL, s.url,
		"passRoles: []", fmt.Sprintf("passRoles: [%q]", Role("nodes-"+tenant(i))))...)
}

var theRoot = []string{"MACHINE_ALL_ACCESS_KEY_ID=AKIABENCH", "MACHINE_ALL_SECRET_ACCESS_KEY=the-root-of-the-benchmarks"}

func issueFor(i int) *pb.IssueRequest {
	return &pb.IssueRequest{Ref: Ref(tenant(i)), Endpoint: Endpoint}
}
