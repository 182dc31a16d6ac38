package staging

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	// shortestRetention is how long a record outlives its data, at least.
	shortestRetention = 24 * time.Hour
	removalsAtOnce    = 8
)

// RemoveMachine removes all that a tenant has staged for a machine, and says how many stagings that was.
func (s *Service) RemoveMachine(ctx context.Context, call snapshot.Call, bootstrapName, machine string) (int, error) {
	ctx, cancel := storestatus.WithTimeout(ctx, stageTimeout)
	defer cancel()
	return record.Do(s.opts.Recorder, call.Line, func(line *audit.Entry) (int, error) {
		doc, err := bootstrapOf(call, bootstrapName, machine, line)
		if err != nil {
			return 0, err
		}
		records, err := s.opts.Store.StagedFor(ctx, doc.Tenant, machine)
		if err != nil {
			return 0, storestatus.Failure(ctx, err)
		}
		var removed atomic.Int32
		err = forEach(records, func(r store.Staged) error {
			_, err := s.remove(ctx, r)
			if err == nil {
				removed.Add(1)
			}
			return err
		})
		line.Count = int(removed.Load())
		return line.Count, err
	})
}

// Run removes the data whose time is over, and later its record, until ctx ends.
func (s *Service) Run(ctx context.Context) {
	retry.Every(ctx, s.opts.SweepEvery, func() {
		s.quota.ForgetIdle()
		s.sweep(ctx)
	})
}

func (s *Service) sweep(running context.Context) {
	ctx, cancel := storestatus.WithTimeout(running, stageTimeout)
	defer cancel()
	records, _ := s.opts.Store.ClaimDue(ctx, stageTimeout) // The sync reports a store that is unavailable.
	_ = forEach(records, func(r store.Staged) error {
		forget := !time.Now().Before(s.forgetAt(r))
		if r.Removed.IsZero() || !forget {
			unfetched, err := s.remove(ctx, r)
			if err != nil && running.Err() == nil {
				s.opts.Logger.Warn("boot data could not be removed",
					"tenant", r.Tenant, "place", r.Place, "giving_up", forget, "error", fault.From(err).Cause())
			} else if err == nil && r.Removed.IsZero() {
				s.recordSweep(r, unfetched)
			}
		}
		if forget {
			return s.opts.Store.Forget(ctx, r.ID)
		}
		return nil
	})
}

func (s *Service) recordSweep(r store.Staged, unfetched bool) {
	line := audit.Entry{Action: "SweepBootData", Tenant: r.Tenant}
	describe(&line, r)
	if unfetched && !r.Launch.IsRefused() {
		line.Detail = "the data expired, and no machine had fetched it"
		s.unfetched.Inc()
	}
	_ = s.opts.Recorder.Outcome(&line, nil) // No caller is given anything.
}

// forEach goes on after a failure, and returns the first.
func forEach(records []store.Staged, do func(store.Staged) error) error {
	var group errgroup.Group
	group.SetLimit(removalsAtOnce)
	for _, r := range records {
		group.Go(func() error { return do(r) })
	}
	return group.Wait()
}

// remove deletes the data, and notes when the sweeper must look at its record again.
// It reports whether the data is known not to have been fetched.
func (s *Service) remove(ctx context.Context, r store.Staged) (unfetched bool, err error) {
	due := s.forgetAt(r)
	unfetched = r.Used.IsZero()
	if r.Place != "" {
		unfetched, err = s.deleteAtAWS(ctx, r)
		if err != nil {
			return false, err
		}
		// A write may yet land, from a replica that then crashes. So the sweeper deletes once more after the last one.
		// Any earlier, it could also take the data of a retry that has brought the record back.
		if lastWrite := lastStart(r).Add(2 * stageTimeout); time.Now().Before(lastWrite) {
			due = lastWrite
		}
	}
	if err := s.opts.Store.Remove(ctx, r.ID, due); err != nil {
		return false, storestatus.Failure(ctx, err)
	}
	return unfetched, nil
}

func (s *Service) forgetAt(r store.Staged) time.Time {
	return r.Expires.Add(max(s.opts.Retention, shortestRetention))
}
