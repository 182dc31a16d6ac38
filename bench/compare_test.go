package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A shared machine changes speed within seconds, so the rounds are many and short.
var rounds = flag.Int("rounds", 21, "how often each contender of a comparison has its turn")

var only = flag.String("only", "", "run only the contenders whose name matches, as for a profile")

const spell = 700 * time.Millisecond

// A contender is one row of a comparison. It has one server, or two in a row.
type contender struct {
	name    string
	call    func(ctx context.Context, client int) error
	servers []*os.Process
	runs    []result
}

func newContender(name string, call func(context.Context, int) error, servers ...*os.Process) *contender {
	return &contender{name: name, call: call, servers: servers}
}

// compare takes the contenders in turn, round after round, so that a noisy moment hits all alike. It prints their medians.
func compare(r *Rig, clients int, all ...*contender) {
	all = slices.DeleteFunc(slices.Clone(all), func(c *contender) bool { return !regexp.MustCompile(*only).MatchString(c.name) })
	for _, c := range all {
		drive(r, c, clients, spell/2)
	}
	for range *rounds {
		for _, c := range all {
			c.runs = append(c.runs, drive(r, c, clients, spell))
		}
	}
	fmt.Println()
	for _, c := range all {
		m := c.median()
		fmt.Printf("%-36s %8.1f calls/s   p99 %5.1f ms   µs of CPU a call: servers %4.0f, load %4.0f\n",
			c.name, m.perSecond, m.p99, m.servers[:len(c.servers)], m.load)
	}
}

func (c *contender) median() result {
	if len(c.runs) == 0 {
		return result{}
	}
	middle := func(of func(result) float64) float64 {
		var all []float64
		for _, run := range c.runs {
			all = append(all, of(run))
		}
		slices.Sort(all)
		return all[len(all)/2]
	}
	return result{
		perSecond: middle(func(r result) float64 { return r.perSecond }),
		p99:       middle(func(r result) float64 { return r.p99 }),
		load:      middle(func(r result) float64 { return r.load }),
		servers: [2]float64{
			middle(func(r result) float64 { return r.servers[0] }), middle(func(r result) float64 { return r.servers[1] }),
		},
	}
}

// over returns the ratio of two median throughputs.
func (c *contender) over(other *contender) float64 {
	return c.median().perSecond / other.median().perSecond
}

// target prints one line of the verdict. A miss is a figure, and no failure.
func target(what string, got float64, met bool, want string) {
	fmt.Printf("%-7s %-62s %9.2f   target: %s\n", map[bool]string{true: "met", false: "MISSED"}[met], what, got, want)
}

func atLeast(what string, ratio, least float64) {
	target(what, ratio, ratio >= least, fmt.Sprint("at least ", least))
}
