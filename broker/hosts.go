package broker

import (
	"context"
	"time"

	"github.com/credbroker/credbroker/broker/internal/pairing"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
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
	var listed *snapshot.State
	var sent pairing.Digest
	for {
		if call.state != listed {
			var err error
			sent, err = b.sendHosts(ctx, call, stream, sent)
			if err != nil {
				return err
			}
			listed = call.state
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-call.state.Replaced():
		case <-time.After(min(watchRecheck, time.Until(call.caller.Expires()))):
		}
		if err := b.login(ctx, call); err != nil {
			return b.Refuse(call, err)
		}
	}
}

// sendHosts sends the current list unless it is the one that was sent last, and returns its digest.
func (b *Broker) sendHosts(
	ctx context.Context, call *Call, stream HostsStream, last pairing.Digest,
) (pairing.Digest, error) {
	docs := call.state.Policy.Credentials(call.caller, "", len(call.state.Entries))
	if err := stream.Reserve(ctx, pairing.Memory(docs)); err != nil {
		return last, b.Refuse(call, err)
	}
	began := time.Now()
	list := pairing.NewList(docs, call.state.Entries)
	digest := list.Digest()
	took := time.Since(began)

	if digest != last {
		line := call.line()
		line.Count = len(list.Hosts)
		if err := b.recorder.Outcome(&line, nil); err != nil {
			return last, err
		}
		if err := stream.Send(list); err != nil {
			return last, err
		}
	}
	if err := stream.Reserve(ctx, 0); err != nil {
		return last, err
	}
	retry.Sleep(ctx, min(hostsPauseFactor*took, longestHostsPause))
	return digest, nil
}
