package broker

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/staging/awsboot"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/store"
)

// shortestMemory is how long a record outlives its data, at least.
const shortestMemory = 24 * time.Hour

// ReleaseMachine removes all that a tenant has staged for a machine, and says how many stagings that was.
func (b *Broker) ReleaseMachine(ctx context.Context, call *Call, bootstrap, machine string) (int, error) {
	ctx, cancel := withOwnTimeout(ctx, stageTimeout)
	defer cancel()
	return recorded(b, call, func(line *audit.Entry) (int, error) {
		doc, err := b.bootstrapOf(call, bootstrap, machine, line)
		if err != nil {
			return 0, err
		}
		records, err := b.store.StagedFor(ctx, doc.Tenant, machine)
		if err != nil {
			return 0, storeFailure(ctx, err)
		}
		var removed atomic.Int32
		err = eachStaged(records, func(r store.Staged) error {
			err := b.removeStaged(ctx, r)
			if err == nil {
				removed.Add(1)
			}
			return err
		})
		line.Count = int(removed.Load())
		return line.Count, err
	})
}

// eachStaged goes on after a failure, and returns the first.
func eachStaged(records []store.Staged, do func(store.Staged) error) error {
	var group errgroup.Group
	group.SetLimit(rolesAtOnce)
	for _, r := range records {
		group.Go(func() error { return do(r) })
	}
	return group.Wait()
}

func (b *Broker) removeStaged(ctx context.Context, r store.Staged) error {
	due := b.forgetAt(r)
	if r.Place != "" {
		var place awsboot.Place
		if err := json.Unmarshal([]byte(r.Place), &place); err != nil {
			return err
		}
		client, err := b.awsClient(ctx, b.state.Load(), r.Tenant, place, true)
		if err != nil {
			return err
		} else if err := client.Delete(ctx); err != nil {
			return err
		}
		if settled := r.Created.Add(2 * stageTimeout); time.Now().Before(settled) { // A write may yet land, from a replica that then crashes.
			due = settled
		}
	}
	if err := b.store.Remove(ctx, r.ID, due); err != nil {
		return storeFailure(ctx, err)
	}
	return nil
}

func (b *Broker) forgetAt(r store.Staged) time.Time {
	return r.Expires.Add(max(b.retention, shortestMemory))
}
