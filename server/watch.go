package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// maxWatches is for one caller and tenant. Every change of the documents wakes each stream.
const maxWatches = 1000

func (s credentialService) Watch(req *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.WatchResponse]) error {
	ctx := stream.Context()
	call := callOf(ctx)
	leave, err := s.openWatch(ctx)
	if err != nil {
		return err
	}
	defer leave()
	send := func(r broker.Release) error {
		return stream.Send(&pb.WatchResponse{Credential: credential(r), RequestId: call.ID()})
	}
	return s.broker.Watch(ctx, call, wire.Ref(req.GetRef()), req.GetEndpoint(), req.GetHeldLeaseId(), send)
}

// openWatch counts a stream until leave is called, or refuses it.
func (s credentialService) openWatch(ctx context.Context) (leave func(), err error) {
	who := rpcOf(ctx).callerAtTenant()
	open := s.watches.add(who, 1)
	leave = func() { s.watches.add(who, -1) }
	if s.watches.limited && open > maxWatches {
		leave()
		return nil, s.broker.Refuse(callOf(ctx), fault.New(fault.RateLimited,
			"the caller is over the limit of %d open streams; share one for each credential", maxWatches,
		).Retry(time.Second))
	}
	return leave, nil
}

// watches counts the open streams of Watch and WatchHosts.
type watches struct {
	limited bool

	mu   sync.Mutex
	open map[callerAtTenant]int
}

// add returns the new count.
func (w *watches) add(who callerAtTenant, n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	open := w.open[who] + n
	if open == 0 {
		delete(w.open, who)
	} else {
		w.open[who] = open
	}
	return open
}
