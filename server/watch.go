package server

import (
	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const maxWatchesPerCaller = 1000

func (s credentialService) Watch(req *pb.WatchRequest, stream grpc.ServerStreamingServer[pb.WatchResponse]) error {
	ctx := stream.Context()
	call := callOf(ctx)
	defer s.watches.leave(call)
	if err := s.watches.enter(call, "share one for each credential"); err != nil {
		return s.broker.Refuse(call, err)
	}
	return s.broker.Watch(ctx, call, wire.Ref(req.GetRef()), req.GetEndpoint(), req.GetHeldLeaseId(), func(r broker.Release) error {
		return stream.Send(&pb.WatchResponse{Credential: credential(r), RequestId: call.ID()})
	})
}
