package bench

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	tenants          = 10_000
	watchConnections = 100
)

// fleetLimit is what the sizing guide gives a replica of 10,000 agents.
var fleetLimit = []string{"--memory-limit", "1536Mi"}

// BenchmarkFleet has a file, a Secret, a caller and a live lease for each of 10,000 tenants.
func BenchmarkFleet(b *testing.B) {
	r := New(b)
	sts := startSTS(r)
	var tokens []grpc.CallOption
	for i := range tenants {
		r.Write("config/"+tenant(i)+".yaml", sts.document(i, FromSecret(tenant(i))...))
		r.Write("secrets/cluster-"+tenant(i)+"/cloud/accessKeyId", Root(tenant(i)).ID)
		r.Write("secrets/cluster-"+tenant(i)+"/cloud/secretAccessKey", Root(tenant(i)).Secret)
		tokens = append(tokens, grpc.PerRPCCredentials(tokenOf(r, Subject(tenant(i)))))
	}
	addr, broker := startBroker(r, nil, fleetLimit...)
	all, _ := connect(r, addr, watchConnections)
	each(r, tenants, func(i int) error {
		_, err := all[i%len(all)].Issue(b.Context(), issueFor(i), tokens[i])
		return err
	})
	fmt.Println()
	resident := memoryMiB(r, broker, "VmHWM")
	target("10,000 tenants: peak resident MiB", resident, resident < 150, "under 150")

	const added = "https://ec2.eu-west-1.amazonaws.com"
	written := time.Now()
	r.Write("config/"+tenant(7)+".yaml", sts.document(7, append(FromSecret(tenant(7)), Endpoint, Endpoint+", "+added)...))
	for time.Since(written) < time.Minute {
		if _, err := all[0].Issue(b.Context(), &pb.IssueRequest{Ref: Ref(tenant(7)), Endpoint: added}, tokens[7]); err == nil {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	took := time.Since(written).Seconds()
	target("10,000 tenants: seconds until a changed file is in force", took, took < 2, "under 2")

	watchAll := func(all []pb.CredentialServiceClient) {
		var opening sync.WaitGroup
		var once sync.Once
		for i := range tenants {
			opening.Go(func() {
				stream, err := all[i%len(all)].Watch(b.Context(), &pb.WatchRequest{Ref: Ref(tenant(i)), Endpoint: Endpoint}, tokens[i])
				if err == nil {
					_, err = stream.Recv()
				}
				if err != nil {
					once.Do(func() { b.Error(err) })
				}
			})
		}
		opening.Wait()
	}
	watchers, dropAll := connect(r, addr, watchConnections)
	time.Sleep(time.Second)
	before, mints := memoryMiB(r, broker, "VmRSS"), sts.calls.Load()
	watchAll(watchers)
	perStream := (memoryMiB(r, broker, "VmRSS") - before) * 1024 / tenants
	target("10,000 Watch streams: KiB for each", perStream, perStream < 64, "under 64")
	dropAll()
	dropped := time.Now()
	watchers, _ = connect(r, addr, watchConnections)
	watchAll(watchers)
	took, perStream = time.Since(dropped).Seconds(), (memoryMiB(r, broker, "VmHWM")-before)*1024/tenants
	target("the same, at the peak of all reconnecting at once", perStream, perStream < 64, "under 64")
	target(fmt.Sprintf("STS calls for all that; reconnecting took %.1f s", took), float64(sts.calls.Load()-mints), sts.calls.Load() == mints, "0")

	r.Must(broker.Kill())
	killed := time.Now()
	addr, broker = startBroker(r, nil, fleetLimit...)
	all, _ = connect(r, addr, 1)
	_, err := all[0].Issue(b.Context(), issueFor(0), tokens[0])
	r.Must(err)
	took = time.Since(killed).Seconds()
	target("10,000 tenants: seconds from start to the first credential", took, took < 5, "under 5")

	const connections = 2000
	before = memoryMiB(r, broker, "VmRSS")
	all, _ = connect(r, addr, connections)
	each(r, connections, func(i int) error {
		_, err := all[i].ListCredentials(b.Context(), &pb.ListCredentialsRequest{}, tokens[i])
		return err
	})
	fmt.Printf("an idle connection takes %.0f KiB\n", (memoryMiB(r, broker, "VmRSS")-before)*1024/connections)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkFlood has the broker's default rates. One tenant asks 100 times a second, while all clients of another ask as fast as they can.
func BenchmarkFlood(b *testing.B) {
	r := New(b)
	sts := startSTS(r)
	r.Configure(sts.document(0) + sts.document(1))
	addr, broker := startBroker(r, theRoot)
	victim, _ := connect(r, addr, 1, grpc.WithPerRPCCredentials(tokenOf(r, Subject(tenant(0)))))
	forger := throwaway.NewIssuer(r.Issuer.URL)
	forger.KeyID = r.Issuer.KeyID // So each signature has to be checked.
	fmt.Println()
	for kind, token := range map[string]Header{"good": tokenOf(r, Subject(tenant(1))), "forged": Header("Bearer " + forger.Token(Subject(tenant(0)), time.Hour))} {
		flooders, stop := connect(r, addr, clients, grpc.WithPerRPCCredentials(token))
		var over atomic.Bool
		var asking sync.WaitGroup
		var times []time.Duration
		failed := 0
		asking.Go(func() {
			for ; !over.Load(); time.Sleep(10 * time.Millisecond) {
				start := time.Now()
				if _, err := victim[0].Issue(b.Context(), issueFor(0)); err != nil {
					failed++
				}
				times = append(times, time.Since(start))
			}
		})
		flooding := newContender("the flood", func(ctx context.Context, client int) error {
			_, _ = flooders[client].Issue(ctx, issueFor(1)) // Most are refused.
			return nil
		}, broker)
		flood := drive(r, flooding, clients, 6*time.Second)
		over.Store(true)
		asking.Wait()
		stop()
		target(fmt.Sprintf("failed of %d, under %.0f/s with %s tokens (p99 %.0f ms)", len(times), flood.perSecond, kind, percentile(times, 99)), float64(failed), failed == 0, "0")
	}
	b.ReportMetric(0, "ns/op")
}
