package server

import (
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const maxWatchesPerCaller = 1000

// watches counts the open streams of each caller.
type watches struct {
	limited bool

	mu   sync.Mutex
	open map[identity]int
}

func newWatches(limited bool) *watches {
	return &watches{limited: limited, open: map[identity]int{}}
}

// add changes a caller's count, and returns the new one.
func (w *watches) add(key identity, n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.open[key] += n; w.open[key] == 0 {
		delete(w.open, key)
	}
	return w.open[key]
}

func (s credentialService) Watch(req *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.WatchResponse]) error {
	ctx := stream.Context()
	call := callOf(ctx)
	defer s.watches.add(identityOf(call), -1)
	if s.watches.add(identityOf(call), 1) > maxWatchesPerCaller && s.watches.limited {
		return s.broker.Refuse(call, fault.New(fault.RateLimited,
			"the caller is over the limit of %d open streams; share one for each credential", maxWatchesPerCaller).Retry(time.Second))
	}
	return s.broker.Watch(ctx, call, wire.Ref(req.GetRef()), req.GetEndpoint(), req.GetHeldLeaseId(), func(r broker.Release) error {
		return stream.Send(&pb.WatchResponse{Credential: credential(r), RequestId: call.ID()})
	})
}
