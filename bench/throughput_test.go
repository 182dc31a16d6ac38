package bench

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// hot is how many tenants the cached cases ask for.
const hot = 10

// withCredentials starts a broker with n Credentials, a thousand to a file.
func withCredentials(r *Rig, n int, document func(i int) string) (string, *os.Process) {
	own := New(r.TB)
	for _, name := range []string{"config/jwks.json", "tls.crt", "tls.key"} {
		text, err := os.ReadFile(r.Path(name))
		r.Must(err)
		own.Write(name, string(text))
	}
	for first := 0; first < n; first += 1000 {
		var text strings.Builder
		for i := first; i < min(first+1000, n); i++ {
			text.WriteString(document(i))
		}
		own.Write(fmt.Sprintf("config/%d.yaml", first), text.String())
	}
	env := theRoot
	if n > 10_000 { // So many documents need more than the chart's limit.
		env = append([]string{"CREDBROKER_MEMORY_LIMIT=2Gi"}, env...)
	}
	return startBroker(own, env, noRateLimit...)
}

func asking(r *Rig, addr string) func(context.Context, int) error {
	var all []pb.CredentialServiceClient
	var requests []*pb.IssueRequest
	for i := range clients {
		own, _ := connect(r, addr, 1, grpc.WithPerRPCCredentials(tokenOf(r, Subject(tenant(i%hot)))))
		all, requests = append(all, own[0]), append(requests, issueFor(i%hot))
	}
	return func(ctx context.Context, client int) error {
		_, err := all[client].Issue(ctx, requests[client])
		return err
	}
}

// minting asks for each Credential in turn, and then again as another caller, so that each call is a mint and a lease.
func minting(r *Rig, sts *instantSTS) (*contender, *atomic.Int64) {
	addr, broker := withCredentials(r, tenants, func(i int) string { return sts.document(i, Subject(tenant(i)), "minter:*") + "  tenant: all\n" })
	all, _ := connect(r, addr, clients)
	var callers []grpc.CallOption
	for i := range 1000 {
		callers = append(callers, grpc.PerRPCCredentials(tokenOf(r, fmt.Sprint("minter:", i))))
	}
	var asked atomic.Int64
	return newContender("Issue with a new mint", func(ctx context.Context, client int) error {
		n := int(asked.Add(1))
		_, err := all[client].Issue(ctx, issueFor(n%tenants), callers[n/tenants])
		return err
	}, broker), &asked
}

// BenchmarkThroughput compares handing out credentials with an empty gRPC call, and with Vault.
func BenchmarkThroughput(b *testing.B) {
	r := New(b)
	sts, ours := startSTS(r), startSTS(r)
	floorAddr, bare := start(r, "msg=serving", nil, os.Args[0], "floor", r.Path("tls.crt"), r.Path("tls.key"))
	tunedAddr, tuned := start(r, "msg=serving", []string{"GOGC=500"}, os.Args[0], "tuned", r.Path("tls.crt"), r.Path("tls.key"))
	few, small := withCredentials(r, hot, func(i int) string { return sts.document(i) })
	many, large := withCredentials(r, 100_000, func(i int) string { return sts.document(i) })
	minted, asked := minting(r, ours)
	inMemory, onRaft := startVault(r, sts, "inmem"), startVault(r, sts, "raft")

	floor := newContender("an empty gRPC call", asking(r, floorAddr), bare)
	cached := newContender("cached Issue", asking(r, few), small)
	crowded := newContender("cached Issue, 100,000 Credentials", asking(r, many), large)
	theirs := onRaft.reading("Vault on Raft: STS credentials", "aws/sts/acme")
	all := []*contender{
		newContender("an empty gRPC call, tuned", asking(r, tunedAddr), tuned), floor, cached, crowded, minted, theirs,
		inMemory.reading("Vault in memory: STS credentials", "aws/sts/acme"),
		inMemory.reading("Vault in memory: a static secret", "static/acme"),
	}
	drive(r, crowded, clients, 10*time.Second) // Until its large heap has been round once, each page is new to the kernel.
	compare(r, clients, all...)
	if ours.calls.Load() != asked.Load() {
		b.Fatalf("%d requests made %d mints", asked.Load(), ours.calls.Load())
	}
	fmt.Printf("resident: Vault on Raft %.0f MiB, a broker with 100,000 Credentials %.0f MiB\n", memoryMiB(r, onRaft.process, "VmRSS"), memoryMiB(r, large, "VmRSS"))
	atLeast("cached Issue over the empty call", cached.over(floor), 0.75)
	p99 := cached.median().p99 / floor.median().p99
	target("its p99 over the empty call's", p99, p99 <= 2, "at most 2")
	atLeast("Issue with a new mint over Vault on Raft", minted.over(theirs), 2)
	atLeast("100,000 Credentials over 10", crowded.over(cached), 0.9)
	if path := os.Getenv("BENCH_CHART"); path != "" {
		r.Must(os.WriteFile(path, chart(all), 0o600))
	}
	b.ReportMetric(0, "ns/op")
}

func chart(all []*contender) []byte {
	const left, width, row = 250, 400, 30
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="730" height="%d" font-family="sans-serif" font-size="14" role="img">`+
		"\n<title>Calls a second</title>\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n", row*len(all)+10)
	most := slices.MaxFunc(all, func(a, b *contender) int { return int(a.median().perSecond - b.median().perSecond) }).median().perSecond
	for i, c := range all {
		colour, length := "#888", width*c.median().perSecond/most
		if strings.Contains(c.name, "Issue") {
			colour = "#1f6feb"
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/><text x="%.0f" y="%[2]d">%.0[9]f/s</text>`+"\n",
			left-10, row*i+25, c.name, left, row*i+10, length, colour, left+length+6, c.median().perSecond)
	}
	return append(svg, "</svg>\n"...)
}
