package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// undoTimeout is for the reply to a create after the mint's own time is up, and again for deleting what it made.
	undoTimeout = 4 * time.Second
	// latestCreate is how long after a mint has given up Keystone might still carry out its create.
	latestCreate = 10 * time.Minute
	// maxAbandoned bounds one Credential's list. Any further ones are deleted when they have expired.
	maxAbandoned = 100
)

// create makes an application credential, or else leaves none.
func (m *minter) create(
	ctx context.Context, owner *token, options applicationcredentials.CreateOpts,
) (id string, key secret.Value, err error) {
	if err := ctx.Err(); err != nil {
		return "", key, creating.explain(err)
	}
	// Keystone goes on when its client hangs up. So the reply, which has the id to delete, is worth a short wait.
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(undoTimeout):
			cancel()
		case <-patient.Done():
		}
	})
	defer stop()

	var reply struct {
		Made struct{ ID, Secret string } `json:"application_credential"`
	}
	client := owner.issuer.as(owner.value)
	err = applicationcredentials.Create(patient, client, owner.User.ID, options).ExtractInto(&reply)
	switch {
	case isRejection(err):
		return "", key, creating.explain(err)
	case err != nil:
		return "", key, m.undo(ctx, owner, options.Name, "", creating.explain(err))
	case !idForm.MatchString(reply.Made.ID) || reply.Made.Secret == "":
		return "", key, m.undo(ctx, owner, options.Name, "",
			unavailable.Because("Keystone's reply to %s lacks its id or secret", creating.what))
	}
	return reply.Made.ID, secret.New(reply.Made.Secret), nil
}

// isRejection reports whether a request is sure to have had no effect. A 5xx may be a gateway's, which only gave up.
func isRejection(err error) bool {
	reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	return ok && reply.Actual >= http.StatusBadRequest && reply.Actual < http.StatusInternalServerError
}

// undo deletes what a failed mint made, and returns that failure. The id is empty if Keystone never told it.
// What undo cannot find or delete, it leaves to the sweep.
func (m *minter) undo(ctx context.Context, owner *token, name, id string, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if id == "" {
		listed, _ := listCredentials(ctx, owner, url.Values{"name": {name}}) // The sweep tries again.
		if i := slices.IndexFunc(listed, func(c listedCredential) bool { return c.Name == name }); i >= 0 {
			id = listed[i].ID
		}
	}
	if id != "" {
		if _, err := deleteCredential(ctx, owner, id); err == nil {
			return failure
		}
	}
	m.abandoned.add(name)
	return fmt.Errorf("%w: %w", provider.ErrLeftBehind, failure)
}

// abandoned has the names of application credentials that no lease will have. Keystone may have them, or make them yet.
type abandoned struct {
	mu    sync.Mutex
	since map[string]time.Time
}

func (a *abandoned) add(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.since == nil {
		a.since = map[string]time.Time{}
	}
	if len(a.since) < maxAbandoned {
		a.since[name] = time.Now()
	}
}

func (a *abandoned) has(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.since[name].IsZero()
}

func (a *abandoned) forget(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.since, name)
}

// nextLook returns when to look for the rest again, or zero. The pauses double.
// It forgets those that can no longer have appeared after the last look.
func (a *abandoned) nextLook(lastLook time.Time) (next time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, since := range a.since {
		if lastLook.Sub(since) > latestCreate {
			delete(a.since, name)
		} else {
			next = earlier(next, time.Now().Add(time.Since(since)))
		}
	}
	return next
}
