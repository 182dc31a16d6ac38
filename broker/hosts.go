package broker

import (
	"context"
	"reflect"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/pairing"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/retry"
)

// A stream rests after each list, for a multiple of the time that it took to make.
// That bounds the processor's share of a large caller while the documents change all the time.
const (
	hostsPauseFactor  = 10
	longestHostsPause = 3 * time.Second
)

// A HostList has the origins that are paired with one caller.
type HostList = pairing.List

// A HostsStream is where WatchHosts sends its lists.
type HostsStream interface {
	// Reserve sets memory aside for making and sending a list, in place of what it set aside before.
	Reserve(ctx context.Context, bytes int64) error
	Send(*HostList) error
}

// WatchHosts sends the origins that are paired with the caller's relayed Credentials, and sends them
// again whenever they change. A change of the documents that leaves them as they were has no audit line.
func (b *Broker) WatchHosts(ctx context.Context, call *Call, stream HostsStream) error {
	changes := b.documents.Subscribe(call.caller, ref.Ref{})
	defer changes.Close()
	var listed hostListing
	for {
		state, changed, complete := changes.Take()
		if !complete || !listed.absorb(state, call.caller, changed) {
			var err error
			listed, err = b.sendHosts(ctx, call, state, stream, listed.digest)
			if err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-changes.Woken():
		case <-time.After(min(watchRecheck, time.Until(call.caller.Expires()))):
		}
		if err := b.login(ctx, call); err != nil {
			return b.Refuse(call, err)
		}
		changes.Follow(call.caller)
	}
}

// explainToUnlistedAgent tells an agent that finds no room that it has nothing to intercept, so that its pod can start.
// Any other error stays as it is.
func explainToUnlistedAgent(call *Call, err error) error {
	if !call.isUnlistedAgent() || fault.From(err).Reason != fault.RateLimited {
		return err
	}
	return fault.New(fault.NotAllowed, "no document lists this caller, so no host is paired with it; "+
		"the broker has no room for more streams of such callers").Because("%v", err).Retry(time.Second)
}

// A hostListing is what a stream keeps of its last list.
type hostListing struct {
	state  *snapshot.State
	caller authz.Caller
	digest pairing.Digest
	tally  pairing.Tally
}

// absorb reports whether the list is sure to be the same after some Credentials have changed.
// If it is not, the hostListing is good only for its digest.
func (l *hostListing) absorb(state *snapshot.State, caller authz.Caller, changed []string) bool {
	if l.state == nil || !reflect.DeepEqual(caller, l.caller) { // Its pod may have come to meet other conditions.
		return false
	}
	ownIn := func(s *snapshot.State, name string) *snapshot.Entry {
		if s.Policy.Selected(caller, ref.Ref{Name: name}) == nil {
			return nil
		}
		return s.Entry(name)
	}
	for _, name := range changed {
		if !l.tally.Replace(ownIn(l.state, name), ownIn(state, name)) {
			return false
		}
	}
	l.state = state
	return true
}

// sendHosts makes the list anew, and sends it unless it is the one that was sent last.
func (b *Broker) sendHosts(
	ctx context.Context, call *Call, state *snapshot.State, stream HostsStream, last pairing.Digest,
) (hostListing, error) {
	docs := state.Policy.Credentials(call.caller, "", state.Len())
	if err := stream.Reserve(ctx, pairing.Memory(docs)); err != nil {
		return hostListing{}, b.Refuse(call, err)
	}
	began := time.Now()
	entries := make([]*snapshot.Entry, len(docs))
	for i, doc := range docs {
		entries[i] = state.Entry(doc.Name)
	}
	list := pairing.NewList(entries)
	listed := hostListing{state, call.caller, pairing.DigestOf(list), pairing.NewTally(entries)}
	took := time.Since(began)

	if listed.digest != last {
		line := call.line()
		line.Count = len(list.Hosts)
		if err := b.recorder.Outcome(&line, nil); err != nil {
			return hostListing{}, err
		}
		if err := stream.Send(list); err != nil {
			return hostListing{}, err
		}
	}
	if err := stream.Reserve(ctx, 0); err != nil {
		return hostListing{}, err
	}
	retry.Sleep(ctx, min(hostsPauseFactor*took, longestHostsPause))
	return listed, nil
}
