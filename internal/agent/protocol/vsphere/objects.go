package vsphere

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/wire"
)

// maxTries lets a wait outlast a broker that is away for about 20 seconds. A controller takes a wait that fails
// for a task that has failed, and machine-controller then deletes the VM.
const maxTries = 12

var (
	errMoved = refusal.New(http.StatusServiceUnavailable, fault.UpstreamUnavailable,
		"vCenter is not answering, or the broker's session keeps changing, which ends its collectors and views; try again")
	errNotRestored = refusal.New(http.StatusGone, fault.RelayFailed,
		"this login's collectors, filters and views ended with the broker's session, and vCenter did not let them be "+
			"created again; start the wait anew")
	errFullJournals = refusal.RateLimited(
		"this pod's clients have too many collectors, filters and views; destroy some, or log out")
)

// relayWithObjects relays a call that uses a collector, a filter or a view. These end with the broker's session, and
// each replica has another. So if the call finds them gone, they are created again, and the call is repeated.
func (s *server) relayWithObjects(
	w http.ResponseWriter, r *http.Request, at protocol.Host, token string, c *call,
) error {
	j := s.journals.find(token)
	if c.Use() == vimsoap.Creates || len(c.added) > 0 {
		j = s.journals.makeRoom(token, len(c.body))
		if j == nil {
			return errFullJournals
		}
	}
	if j == nil {
		j = &journal{}
	}

	pauses := retry.NewBackoff(50*time.Millisecond, 3*time.Second)
	var lostState string
	for tries := 1; ; tries++ {
		err := s.restore(r, at, token, j, lostState)
		if err == nil {
			lostState = j.currentState()
			r.Header.Set(vimsoap.StateHeader, lostState)
			r.Body = io.NopCloser(bytes.NewReader(c.body))
			err = s.send(w, r, at, token, func(reply *http.Response) error { return j.noteReply(c, reply) })
		}
		// A wait that broke off may still be running at vCenter, and take the next update. So it gets new objects too.
		again := errors.Is(err, errMoved) || c.Use() == vimsoap.Waits && isOutage(err)
		if !again || tries == maxTries || !pauses.Wait(r.Context()) {
			return err
		}
	}
}

func isOutage(err error) bool {
	if err == nil {
		return false
	}
	refused := refusal.From(err)
	return !refused.NeedsOperator() && (refused.IsTransient() || refused.Status == http.StatusBadGateway)
}

// isAway reports whether vCenter's own proxy has answered, since the service behind it did not.
func isAway(reply *http.Response) bool {
	return reply.StatusCode >= http.StatusBadGateway && reply.StatusCode <= http.StatusGatewayTimeout
}

// noteReply returns errMoved if the reply is from a session that does not have the login's objects.
func (j *journal) noteReply(c *call, reply *http.Response) error {
	state, created := reply.Header.Get(vimsoap.StateHeader), reply.Header.Get(vimsoap.ObjectHeader)
	reply.Header.Del(vimsoap.StateHeader)
	reply.Header.Del(vimsoap.ObjectHeader)
	if state == "" { // The broker has answered by itself.
		return nil
	}
	if c.Use() == vimsoap.Waits && isAway(reply) {
		return errMoved
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	sent := reply.Request.Header.Get(vimsoap.StateHeader)
	if sent != "" && state != sent || len(j.entries) > 0 && state != j.state {
		return errMoved
	}
	j.state = state
	if reply.StatusCode == http.StatusOK || c.Use() == vimsoap.Destroys {
		j.record(c, created)
	}
	return nil
}

// restore creates a login's objects again, under their old ids, unless another call has done so since lostState.
func (s *server) restore(like *http.Request, at protocol.Host, token string, j *journal, lostState string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if lostState == "" || j.state != lostState || len(j.entries) == 0 {
		return nil
	}
	id, _ := placeholder.Find(token)
	// Other calls wait for the lock, so the work goes on if this one's client hangs up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(like.Context()), time.Minute)
	defer cancel()
	ctx = wire.WithPlaceholder(ctx, wire.Placeholder{ID: id})

	state := vimsoap.FreshState
	for _, e := range j.entries {
		url := at.Origin.String() + like.URL.EscapedPath()
		//nolint:gosec // The origin is a paired one, and the broker checks the path.
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(e.request()))
		if err != nil {
			return err
		}
		request.Header = like.Header.Clone()
		request.Header.Set(vimsoap.StateHeader, state)
		request.Header.Set(vimsoap.ObjectHeader, e.id)
		reply, err := s.Relay.Pinned().RoundTrip(request)
		if err != nil {
			return err
		}
		_, _ = io.Copy(io.Discard, reply.Body) // Or the broker would record a call that broke off.
		_ = reply.Body.Close()
		answered := reply.Header.Get(vimsoap.StateHeader)
		if isAway(reply) || state != vimsoap.FreshState && answered != state {
			return errMoved
		}
		if reply.Header.Get(vimsoap.ObjectHeader) != e.id {
			j.forget()
			return errNotRestored
		}
		state = answered
	}
	j.state = state
	return nil
}
