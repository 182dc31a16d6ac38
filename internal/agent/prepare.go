package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/inventory"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// refreshEvery can be long, since a request that finds no Credential fetches the list too.
	refreshEvery = 5 * time.Minute
	firstRetry   = 500 * time.Millisecond
	longestRetry = 8 * time.Second
	// maxPrefetched bounds the credentials that are fetched before anyone has asked for them.
	maxPrefetched = 64
)

// refreshInventory fetches the list of Credentials until ctx ends: often until the agent is ready or after
// a failure, and otherwise seldom. It logs a problem once, however long that lasts.
func (a *Agent) refreshInventory(ctx context.Context) {
	retries := retry.NewBackoff(firstRetry, longestRetry)
	refreshes := retry.NewBackoff(refreshEvery, refreshEvery)
	lastProblem := ""
	for {
		list, err := a.inventory.Fetch(ctx, time.Now())
		if ctx.Err() != nil {
			return
		}
		problem := a.describeProblem(list, err)
		if problem != "" && problem != lastProblem {
			a.logger.Warn("the agent cannot find the Credentials that it is to serve", "error", problem)
		}
		lastProblem = problem

		pauses := refreshes
		if err != nil || !a.ready.hasHappened() {
			pauses = retries
		}
		if !pauses.Wait(ctx) {
			return
		}
	}
}

// describeProblem says what an operator must know of a fetch's result. It returns "" if all is well.
func (a *Agent) describeProblem(list *inventory.List, err error) string {
	const hint = "; 'credctl list' shows those there are"
	if err != nil {
		text, _, _ := strings.Cut(err.Error(), " (request id") // The id would make each failure look new.
		return text
	}
	if reference := a.inventory.MissingReference(list); reference != "" {
		return "no Credential of this caller has the reference " + reference + hint
	}
	if plan := a.plan.Load(); len(plan.Prefetch) == 0 && plan.Relayed == 0 {
		return "no Credential of this caller has an endpoint that fits --preset" + hint
	}
	return ""
}

// prepare asks each protocol what it needs for a new list of Credentials, and starts to fetch that.
func (a *Agent) prepare(list *inventory.List) {
	all := &protocol.Plan{Intercept: map[endpoint.URL]protocol.Handler{}}
	for i, definition := range definitions {
		plan := a.protocols[i].Plan(list.Served(definition.Provider))
		all.Prefetch = append(all.Prefetch, plan.Prefetch...)
		all.Relayed += plan.Relayed
		for origin, handler := range plan.Intercept {
			if _, taken := all.Intercept[origin]; !taken {
				all.Intercept[origin] = handler
			}
		}
	}
	all.Prefetch = slices.Clone(all.Prefetch[:min(len(all.Prefetch), maxPrefetched)])
	a.plan.Store(all)
	a.listed.happen()

	for _, target := range all.Prefetch {
		a.feeds.Prefetch(target)
	}
	if len(all.Prefetch) == 0 && all.Relayed > 0 { // There is no first credential to wait for.
		a.ready.happen()
	}
}
