package bench

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	platformCaller = "system:serviceaccount:platform:manager"
	// One tenant in reviewedEvery has a token that is reviewed. With all, the streams' own rechecks would
	// leave a small machine no quiet moment in which to measure a change.
	reviewedEvery = 10
	// A sample is the broker's CPU time in the sampleTime after a Secret is made.
	sampleTime = 400 * time.Millisecond
	samples    = 31
	// loginsLapse is a little longer than the broker remembers a TokenReview.
	loginsLapse = 6 * time.Second
)

const fleetTemplate = `{apiVersion: credbroker.io/v1, kind: Issuer, metadata: {name: cluster}, spec: {kubernetes: {}}}
---
apiVersion: credbroker.io/v1
kind: CredentialTemplate
metadata: {name: fleet}
spec:
  forEachSecret: {namespace: roots}
  credential:
    callers:
      - {issuer: cluster, subject: %[1]q}
      - {issuer: platform, subject: %[1]q}
      - {issuer: cluster, subject: %[2]q, profile: platform}
    endpoints: [%[3]s]
    aws: {roleARN: %[4]q, stsEndpoint: %[5]q, passRoles: [%[6]q]}
`

// cpuTime is cpuMicros to the nanosecond. It needs Linux.
func cpuTime(r *Rig, process *os.Process) time.Duration {
	const scheduledTime = 2 // This is how clock_getcpuclockid makes a process's clock.
	var now unix.Timespec
	r.Must(unix.ClockGettime(int32(^process.Pid<<3|scheduledTime), &now)) //nolint:gosec // A pid is small.
	return time.Duration(now.Nano())
}

// A templateFleet is a broker with one template, and a live lease for each tenant.
type templateFleet struct {
	*Rig
	api     *apiServer
	sts     *instantSTS
	broker  *os.Process
	clients []pb.CredentialServiceClient
	tokens  []grpc.CallOption
}

func startTemplateFleet(b *testing.B, n int) *templateFleet {
	r := New(b)
	f := &templateFleet{Rig: r, api: startAPIServer(r, n), sts: startSTS(r)}
	r.Configure(fmt.Sprintf(fleetTemplate,
		Subject("$(name)"), platformCaller, Endpoint, Role("$(name)"), f.sts.url, Role("nodes-$(name)")))
	for i := range n {
		token := tokenOf(r, Subject(tenant(i)))
		if i%reviewedEvery == 0 {
			token = f.api.token(Subject(tenant(i)))
		}
		f.tokens = append(f.tokens, grpc.PerRPCCredentials(token))
	}
	addr, broker := startBroker(r, nil, append([]string{"--secrets-dir=", "--kubeconfig", f.api.kubeconfig}, fleetLimit...)...)
	f.broker = broker
	f.clients, _ = connect(r, addr, watchConnections)
	each(r, n, func(i int) error {
		_, err := f.clients[i%len(f.clients)].Issue(b.Context(), issueFor(i), f.tokens[i])
		return err
	})
	return f
}

// openStreams opens a Watch for each tenant, and a WatchHosts for the platform.
func (f *templateFleet) openStreams() {
	ctx := f.TB.Context()
	each(f.Rig, len(f.tokens), func(i int) error {
		stream, err := f.clients[i%len(f.clients)].Watch(ctx, &pb.WatchRequest{Ref: Ref(tenant(i)), Endpoint: Endpoint}, f.tokens[i])
		if err == nil {
			_, err = stream.Recv()
		}
		return err
	})
	hosts, err := f.clients[0].WatchHosts(ctx, &pb.WatchHostsRequest{}, grpc.PerRPCCredentials(f.api.token(platformCaller)))
	f.Must(err)
	_, err = hosts.Recv()
	f.Must(err)
}

// awaitService returns once a new tenant gets a credential.
func (f *templateFleet) awaitService(i int) {
	token := grpc.PerRPCCredentials(tokenOf(f.Rig, Subject(tenant(i))))
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		_, err := f.clients[0].Issue(f.TB.Context(), issueFor(i), token)
		if err == nil || time.Since(began) > time.Minute {
			f.Must(err)
			return
		}
	}
}

// sample returns the CPU time of some quiet moments, each of which began with a call of act. It drops
// those in which streams were rechecking, and calls what act returned after each.
func (f *templateFleet) sample(act func() (after func())) (times []time.Duration) {
	for deadline := time.Now().Add(5 * time.Minute); len(times) < samples; {
		if time.Now().After(deadline) {
			f.TB.Fatal("the streams' rechecks leave too few quiet moments; the machine is too busy")
		}
		if f.api.quietFor() < sampleTime {
			time.Sleep(sampleTime)
			continue
		}
		before := cpuTime(f.Rig, f.broker)
		after := act()
		time.Sleep(sampleTime)
		if used := cpuTime(f.Rig, f.broker) - before; f.api.quietFor() > 2*sampleTime {
			times = append(times, used)
		}
		after()
	}
	return times
}

// measureChanges prints the figures of one fleet, and returns the milliseconds of CPU that a new Secret costs.
func measureChanges(b *testing.B, n int) (cost float64) {
	f := startTemplateFleet(b, n)
	resident := memoryMiB(f.Rig, f.broker, "VmHWM")
	target(fmt.Sprintf("%d tenants of a template: peak resident MiB", n), resident, resident < 150, "under 150")
	f.openStreams()
	time.Sleep(loginsLapse)
	f.api.takeEarlyReviews(n)
	mints, added := f.sts.calls.Load(), int64(0)

	idle := percentile(f.sample(func() func() { return func() {} }), 50)
	busy := f.sample(func() func() {
		i := f.api.addSecret()
		added++
		return func() { f.awaitService(i) }
	})
	cost = percentile(busy, 50) - idle
	fmt.Printf("CPU in %v: %.2f ms when idle; after a new Secret, %.2f ms at the median and %.2f ms at most\n",
		sampleTime, idle, percentile(busy, 50), slices.Max(busy).Seconds()*1000)

	var slowest time.Duration
	for range samples {
		began := time.Now()
		f.awaitService(f.api.addSecret())
		added++
		slowest = max(slowest, time.Since(began))
	}
	target("seconds until a new Secret serves, at most", slowest.Seconds(), slowest < 2*time.Second, "under 2")
	reviews, foreignMints := f.api.takeEarlyReviews(n), f.sts.calls.Load()-mints-added
	target(fmt.Sprintf("other tenants' TokenReviews for %d new Secrets", added), float64(reviews), reviews == 0, "0")
	target("other tenants' mints", float64(foreignMints), foreignMints == 0, "0")
	f.Must(f.broker.Kill())
	return cost
}

// BenchmarkChange adds Secrets to a template's fleet, whose tenants all have a stream open.
func BenchmarkChange(b *testing.B) {
	fmt.Println()
	small, large := measureChanges(b, 100), measureChanges(b, tenants)
	what := fmt.Sprintf("a new Secret's CPU: %.2f ms among 10,000, over %.2f ms among 100", large, small)
	target(what, large/small, large <= 2*small, "at most 2")
	b.ReportMetric(0, "ns/op")
}
