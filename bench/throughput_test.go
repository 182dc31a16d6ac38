package bench

import (
	"context"
	"fmt"
	"net/http"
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

const (
	// A shared machine changes speed within seconds, so the rounds are many and short.
	rounds = 21
	spell  = time.Second
	// hot is how many tenants the cached cases ask for.
	hot = 10
)

// A contender is one row of the comparison.
type contender struct {
	name   string
	server *os.Process
	call   func(ctx context.Context, client int) error
	runs   []result
}

func (c *contender) median() (m result) {
	middle := func(of func(result) float64) float64 {
		var all []float64
		for _, run := range c.runs {
			all = append(all, of(run))
		}
		slices.Sort(all)
		return all[len(all)/2]
	}
	return result{
		middle(func(r result) float64 { return r.perSecond }), middle(func(r result) float64 { return r.p99 }),
		middle(func(r result) float64 { return r.server }), middle(func(r result) float64 { return r.load }),
	}
}

// target prints one line of the verdict. A miss is a figure, and no failure.
func target(what string, got float64, met bool, want string) {
	fmt.Printf("%-7s %-62s %9.2f   target: %s\n", map[bool]string{true: "met", false: "MISSED"}[met], what, got, want)
}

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
	return &contender{name: "Issue with a new mint", server: broker, call: func(ctx context.Context, client int) error {
		n := int(asked.Add(1))
		_, err := all[client].Issue(ctx, issueFor(n%tenants), callers[n/tenants])
		return err
	}}, &asked
}

// BenchmarkThroughput takes the contenders in turn, round after round, so that a noisy moment hits all alike.
func BenchmarkThroughput(b *testing.B) {
	r := New(b)
	sts, ours := startSTS(r), startSTS(r)
	floorAddr, bare := start(r, "msg=serving", nil, os.Args[0], "floor", r.Path("tls.crt"), r.Path("tls.key"))
	tunedAddr, tuned := start(r, "msg=serving", []string{"GOGC=500"}, os.Args[0], "tuned", r.Path("tls.crt"), r.Path("tls.key"))
	few, small := withCredentials(r, hot, func(i int) string { return sts.document(i) })
	many, large := withCredentials(r, 100_000, func(i int) string { return sts.document(i) })
	mint, asked := minting(r, ours)
	v := startVault(r, sts)
	read := func(path string) func(context.Context, int) error {
		return func(ctx context.Context, client int) error { return v.call(ctx, client, http.MethodGet, path, "") }
	}
	all := []*contender{
		{name: "an empty gRPC call", server: bare, call: asking(r, floorAddr)},
		{name: "the same, tuned like the broker", server: tuned, call: asking(r, tunedAddr)},
		{name: "cached Issue", server: small, call: asking(r, few)},
		{name: "cached Issue, 100,000 Credentials", server: large, call: asking(r, many)},
		mint,
		{name: "Vault: a static secret", server: v.process, call: read("static/acme")},
		{name: "Vault: STS credentials", server: v.process, call: read("aws/sts/acme")},
	}
	for round := -1; round < rounds; round++ {
		for _, c := range all {
			if round < 0 {
				drive(r, c.server, spell/2, c.call)
			} else {
				c.runs = append(c.runs, drive(r, c.server, spell, c.call))
			}
		}
	}
	if ours.calls.Load() != asked.Load() {
		b.Fatalf("%d requests made %d mints", asked.Load(), ours.calls.Load())
	}
	fmt.Println()
	for _, c := range all {
		m := c.median()
		fmt.Printf("%-36s %7.0f calls/s   p99 %5.1f ms   CPU a call: server %4.0f µs, load %4.0f µs\n", c.name, m.perSecond, m.p99, m.server, m.load)
	}
	fmt.Printf("resident: Vault %.0f MiB, a broker with 100,000 Credentials %.0f MiB\n", memoryMiB(r, v.process, "VmRSS"), memoryMiB(r, large, "VmRSS"))
	floor, cached, crowded, minted, theirs := all[0].median(), all[2].median(), all[3].median(), all[4].median(), all[6].median()
	atLeast := func(what string, ratio, least float64) {
		target(what, ratio, ratio >= least, fmt.Sprint("at least ", least))
	}
	atLeast("cached Issue over Vault's STS read", cached.perSecond/theirs.perSecond, 15)
	atLeast("cached Issue over the floor", cached.perSecond/floor.perSecond, 0.7)
	atLeast("cached Issue over the tuned floor", cached.perSecond/all[1].median().perSecond, 0.7)
	target("its p99 over the floor's", cached.p99/floor.p99, cached.p99 <= 2*floor.p99, "at most 2")
	atLeast("Issue with a new mint over Vault's STS read", minted.perSecond/theirs.perSecond, 2)
	atLeast("100,000 Credentials over 10", crowded.perSecond/cached.perSecond, 0.9)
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
