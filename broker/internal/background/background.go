// Package background runs the work that outlives a request, such as loops and mints,
// so that closing the broker can stop all of it and wait for it.
package background

import (
	"context"
	"sync"
)

// A Group is the background work of one broker.
type Group struct {
	ctx     context.Context //nolint:containedctx // Mints outlive the requests that start them.
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a Group that has the values of ctx, and lasts until Stop.
func New(ctx context.Context) *Group {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	return &Group{ctx: ctx, stop: stop}
}

// Context returns a context that ends with the Group.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs work in a new goroutine. The work must return soon after its context ends.
func (g *Group) Go(work func(context.Context)) {
	g.running.Go(func() { work(g.ctx) })
}

// Stop ends the work, and waits for it.
func (g *Group) Stop() {
	g.stop()
	g.running.Wait()
}
