package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/broker"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// hostsPartSize is the size at which a part of a list is sent. Its last certificate or host comes on top.
	hostsPartSize = 16 << 10
	// These bound the lists in one message about a host. A URL has up to 2 KiB.
	textsAtOnce   = 8
	indexesAtOnce = 1024
)

func (s credentialService) WatchHosts(
	_ *pb.WatchHostsRequest, stream grpc.ServerStreamingServer[pb.WatchHostsResponse],
) error {
	ctx := stream.Context()
	leave, err := s.openWatch(ctx)
	if err != nil {
		return err
	}
	defer leave()
	return s.broker.WatchHosts(ctx, callOf(ctx), hostsStream{stream})
}

// A hostsStream sends each list in parts.
type hostsStream struct {
	stream grpc.ServerStreamingServer[pb.WatchHostsResponse]
}

func (hostsStream) Reserve(ctx context.Context, bytes int64) error {
	return rpcOf(ctx).claimWork(ctx, bytes)
}

func (h hostsStream) Send(list *broker.HostList) error {
	part, size := &pb.WatchHostsResponse{}, 0
	// added sends the part if that many more bytes have filled it.
	added := func(bytes int) error {
		size += bytes
		if size < hostsPartSize {
			return nil
		}
		full := part
		part, size = &pb.WatchHostsResponse{}, 0
		return h.stream.Send(full)
	}
	for _, certificate := range list.Certificates {
		part.Certificates = append(part.Certificates, []byte(certificate))
		if err := added(len(certificate)); err != nil {
			return err
		}
	}
	for _, host := range list.Hosts {
		for len(host.Providers)+len(host.LoginURLs)+len(host.TokenHeaders)+len(host.CAs) > 0 {
			message := &pb.PairedHost{
				Origin:       host.Origin,
				Providers:    take(&host.Providers, textsAtOnce),
				LoginUrls:    take(&host.LoginURLs, textsAtOnce),
				TokenHeaders: take(&host.TokenHeaders, textsAtOnce),
				CaIndexes:    take(&host.CAs, indexesAtOnce),
			}
			part.Hosts = append(part.Hosts, message)
			if err := added(proto.Size(message)); err != nil {
				return err
			}
		}
	}
	part.Complete, part.RequestId = true, callOf(h.stream.Context()).ID()
	return h.stream.Send(part)
}

// take removes up to n values from the start of a list, and returns them.
func take[T any](list *[]T, n int) []T {
	n = min(n, len(*list))
	first := (*list)[:n]
	*list = (*list)[n:]
	return first
}
