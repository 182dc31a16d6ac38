package staging

import (
	"net/http"
	"time"

	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

func isSuccess(status int) bool {
	return status >= http.StatusOK && status < http.StatusMultipleChoices
}

// seeReply settles a launch by what the cloud has answered.
func (r *Relayed) seeReply(status int, reply []byte) {
	l := r.attempt.launch
	switch {
	case isSuccess(status):
		r.line.Instance = clip(l.Instance(reply), maxInstanceName)
		r.settle(store.OneInstance, r.line.Instance)
	case l.Refused(status, reply):
		r.settle(store.NoInstance, "")
	default:
		r.settle(store.PerhapsInstance, "")
	}
}

// End settles a launch whose reply was not seen. It takes the error of the exchange, or of what came before it.
func (r *Relayed) End(err error) {
	if r == nil || err == nil {
		return
	}
	if reason := fault.From(err).Reason; reason == fault.RelayFailed || reason == fault.Internal {
		r.settle(store.PerhapsInstance, "")
		return
	}
	r.settle(store.NoInstance, "") // Any other reason says that nothing was sent.
}

// settle and release go on though the caller hangs up. If they fail, the data is removed when its time is over.
func (r *Relayed) settle(outcome store.Outcome, instance string) {
	if r.attempt == nil {
		return
	}
	ctx, cancel := r.service.cleanUpContext()
	defer cancel()
	removed, err := r.service.settle(ctx, r.attempt, outcome, r.storedName(instance))
	if removed || err != nil {
		r.recordRelease(r.attempt.record, "the launch made no instance", err)
	}
}

// bootTime is enough for a machine to fetch its data. A controller may replace a machine that has not joined
// before the data expires, and that must raise the alert too.
const bootTime = 5 * time.Minute

func (r *Relayed) release(instances []string) {
	ctx, cancel := r.service.cleanUpContext()
	defer cancel()
	var names []string
	for _, instance := range instances {
		if instance != "" {
			names = append(names, r.storedName(instance))
		}
	}
	records, err := store.StagedForInstances(ctx, r.service.opts.Store, r.grant.Credential().Tenant, names)
	if err != nil {
		r.recordRelease(store.Staged{}, "", storestatus.Failure(ctx, err))
	}
	_ = forEach(records, func(record store.Staged) error {
		unfetched, err := r.service.remove(ctx, record)
		why := "the instance is gone"
		if unfetched && !record.Launch.IsRefused() && time.Since(record.Created) > bootTime {
			why += ", and had not fetched the data"
			r.service.unfetched.Inc()
		}
		r.recordRelease(record, why, err)
		return nil
	})
}

func (r *Relayed) recordRelease(record store.Staged, why string, err error) {
	line := r.lineAbout("Release", record)
	line.Detail = why
	_ = r.service.opts.Recorder.Outcome(&line, err) // No caller is given anything.
}
