//go:build e2e

package e2e

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"
)

// A gauge is one metric of one process, over time.
type gauge struct {
	process, metric string
	slack           float64
	samples         []float64
}

// followGauges samples the replica that is never killed, and the agents. Read the gauges once load is done.
func (s *soak) followGauges(ctx context.Context, load *sync.WaitGroup) (all []*gauge) {
	urls := map[string]string{"replica": "http://" + s.await(s.replicas[0], `metrics=(\S+)`)}
	for tenant, url := range s.agents {
		urls["agent of "+tenant] = url
	}
	for _, pod := range s.pods {
		urls["agent with "+pod.name] = pod.metricsURL
	}
	for name, url := range urls {
		heapSlack := float64(4 << 20)
		if name == "replica" { // Its pooled buffers and caches come and go with the faults.
			heapSlack *= 2
		}
		gauges := []*gauge{
			{process: name, metric: "go_goroutines", slack: 30},
			{process: name, metric: "go_gc_heap_live_bytes", slack: heapSlack},
			{process: name, metric: "process_resident_memory_bytes", slack: 24 << 20},
			{process: name, metric: "process_open_fds", slack: 20},
		}
		all = append(all, gauges...)
		load.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
				_, text, _ := httpGet(ctx, http.DefaultTransport, url+"/metrics", "") // checkFlat counts the samples.
				for _, g := range gauges {
					if value, ok := metricValue(text, g.metric); ok {
						g.samples = append(g.samples, value)
					}
				}
			}
		})
	}
	return all
}

func metricValue(text, name string) (float64, bool) {
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	value, err := strconv.ParseFloat(match[1], 64)
	return value, err == nil
}

// checkFlat compares the medians of the second quarter and the last. The first is for warming up.
func (g *gauge) checkFlat(t *testing.T) {
	quarter := len(g.samples) / 4
	if quarter < 3 {
		t.Errorf("%s: only %d samples of %s", g.process, len(g.samples), g.metric)
		return
	}
	median := func(from int) float64 { return slices.Sorted(slices.Values(g.samples[from : from+quarter]))[quarter/2] }
	early, late := median(quarter), median(len(g.samples)-quarter)
	if t.Logf("%s: %s went from %.0f to %.0f", g.process, g.metric, early, late); late > early+g.slack {
		t.Errorf("%s: %s grew by more than %.0f", g.process, g.metric, g.slack)
	}
}
