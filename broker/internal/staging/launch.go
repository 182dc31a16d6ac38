package staging

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/launch"
	"github.com/credbroker/credbroker/broker/internal/storestatus"
	"github.com/credbroker/credbroker/internal/bootstrap"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/store"
)

// An attempt is one request for a launch. All attempts at a launch share one record, and so one stub, whichever
// replica they reach. The record counts those under way, so that a refusal of one takes nothing from another.
type attempt struct {
	job
	launch *launch.Launch
	// key comes from the request and the placeholder key, and is never stored.
	// It finds the record, opens the stub in it, and gives the ticket.
	key bootstrap.Ticket

	isRetry bool
	// joined says that the record counts this attempt.
	joined bool
}

// launchKey is the same for two requests if they are one launch, whose data would go to the same place.
func (s *Service) launchKey(credential *config.Credential, origin string, a *attempt) (bootstrap.Ticket, error) {
	seed, err := s.opts.Placeholders.Current(credential)
	if err != nil {
		return bootstrap.Ticket{}, err
	}
	parts, _ := json.Marshal([]any{ // Strings, numbers and plain structs cannot fail.
		origin, a.launch.Repeat, sha256.Sum256([]byte(a.launch.Identity)), sha256.Sum256(a.launch.Data),
		a.record.Storage, a.doc.Spec.S3, a.doc.Spec.SSM,
	})
	purpose := fmt.Sprintf("launch %x", sha256.Sum256(parts))
	return bootstrap.Ticket{Value: secret.New(string(seed.Derive(purpose, sha256.Size)))}, nil
}

// launchStorage returns the first storage that the machine can fetch from. Broker comes before the others.
func launchStorage(doc *config.Bootstrap, data bootstrap.Data, onAWS bool) (string, error) {
	if slices.Contains(doc.Storages, config.StorageBroker) {
		return config.StorageBroker, nil
	}
	for _, name := range doc.Storages {
		if name == config.StorageS3 && (onAWS || !doc.Spec.S3.InstanceProfile) ||
			name == config.StorageSSM && onAWS && data.Format() != "ignition" {
			return name, nil
		}
	}
	return "", fault.New(fault.RequestNotAllowed,
		"spec.storage has none that protects the data and that this machine can read, such as %s", config.StorageBroker)
}

// stageAttempt returns the stub for a launch. The attempt's record is the one to add if it is no retry.
// Whatever the result, the caller must settle the attempt.
func (s *Service) stageAttempt(ctx context.Context, a *attempt, boot *Endpoint) ([]byte, error) {
	first := a.record
	for {
		known, err := store.Launches(ctx, s.opts.Store, a.key.Hash())
		if err != nil {
			return nil, storestatus.Failure(ctx, err)
		}
		i := slices.IndexFunc(known, a.repeats)
		a.record, a.isRetry = first, i >= 0
		if a.isRetry {
			a.record = known[i]
		}
		stub, err := s.join(ctx, a, known, boot)
		if !errors.Is(err, store.ErrRaced) {
			return stub, err
		}
	}
}

// lastStart returns when the last attempt to write a record's data may begin. A launch's retries have half
// of the record's time, since the machine that they make needs time to boot.
func lastStart(r store.Staged) time.Time {
	if r.Launch.Hash == "" {
		return r.Created
	}
	return r.Created.Add(r.Expires.Sub(r.Created) / 2)
}

// repeats reports whether the attempt is to have the stub of an earlier one with the same key.
func (a *attempt) repeats(earlier store.Staged) bool {
	l := earlier.Launch
	// The first fetch binds a ticket to its address, even if it then fails.
	isTaken := earlier.UsedFrom != ""
	// A refused launch can be brought back once it has been removed. Nothing else that was removed can.
	hasData := l.IsRefused() != earlier.Removed.IsZero()
	// This says that a machine that is made now could boot from the stub.
	serves := hasData && !isTaken && time.Now().Before(lastStart(earlier))
	madeOne := l.Outcome == store.OneInstance || isTaken && !l.IsRefused()
	switch a.launch.Repeat {
	case launch.OnlyOnce:
		return serves || madeOne
	case launch.OneAtATime:
		return serves
	default: // Two such requests at once are two machines, and so is one that follows a success.
		return serves && !madeOne && l.Attempts == 0
	}
}

// join has the attempt's record count it, and sees to it that the data is there.
func (s *Service) join(ctx context.Context, a *attempt, known []store.Staged, boot *Endpoint) ([]byte, error) {
	r := &a.record
	if !r.Removed.IsZero() && !r.Launch.IsRefused() {
		return a.openStub() // The cloud only answers as it did before.
	}
	var u upload
	var err error
	// An attempt that reached the cloud has written the data. One that is still under way may not have.
	if r.Launch.Outcome == store.NoInstance {
		u, err = s.prepareAttempt(ctx, a, boot)
		if err != nil {
			return nil, err
		}
	}
	add := func() error { return store.StageLaunch(ctx, s.opts.Store, r, u.sealed, a.doc.MaxStaged, known) }
	if err := s.addRecord(ctx, a.doc, add); err != nil {
		return nil, err
	}
	a.joined = true
	if err := s.write(ctx, r, u); err != nil {
		return nil, err
	}
	return a.openStub()
}

func (s *Service) prepareAttempt(ctx context.Context, a *attempt, boot *Endpoint) (upload, error) {
	r := &a.record
	var err error
	a.ticket, err = a.key.Derive(r.ID)
	if err != nil {
		return upload{}, err
	}
	u, err := s.storage(r.Storage, boot).prepare(ctx, &a.job)
	if err != nil || a.isRetry {
		return u, err
	}
	sealed, err := a.key.Seal(r.ID, u.stub)
	r.Place, r.Launch.Hash, r.Launch.Stub = u.place, a.key.Hash(), base64.StdEncoding.EncodeToString(sealed)
	return u, err
}

func (a *attempt) openStub() ([]byte, error) {
	sealed, err := base64.StdEncoding.DecodeString(a.record.Launch.Stub)
	if err != nil {
		return nil, err
	}
	return a.key.Open(a.record.ID, sealed)
}

// settle ends an attempt. If no attempt can have made an instance, it removes the data, and says so.
func (s *Service) settle(ctx context.Context, a *attempt, outcome store.Outcome, instance string) (bool, error) {
	if !a.joined {
		return false, nil
	}
	a.joined = false
	if err := store.SettleLaunch(ctx, s.opts.Store, &a.record, outcome, instance); err != nil {
		return false, storestatus.Failure(ctx, err)
	}
	// If a release has come first, a retry can already bring the record back, and must not lose its data.
	if !a.record.Launch.IsRefused() || !a.record.Removed.IsZero() {
		return false, nil
	}
	_, err := s.remove(ctx, a.record)
	return err == nil, err
}
