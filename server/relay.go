package server

import (
	"cmp"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type relayStream = grpc.BidiStreamingServer[pb.RelayRequest, pb.RelayResponse]

func (s credentialService) Relay(stream relayStream) error {
	r := rpcOf(stream.Context())
	call := r.call
	// gRPC keeps the rpc for as long as the caller leaves a reply unread, and no claim covers the request then.
	defer func() { r.exchange = nil }()
	first, err := stream.Recv()
	if err != nil {
		return err
	} else if first.GetHead() == nil {
		return s.broker.Refuse(call, fault.New(fault.InvalidRequest, "the first message must have the head"))
	}
	head := first.GetHead()
	if head.GetContentLength() == 0 && len(first.GetBody()) > 0 {
		return s.broker.Refuse(call,
			fault.New(fault.InvalidRequest, "the request has a body, so content_length must be its length, or -1"))
	}
	if first.GetRef() != nil && first.GetPlaceholderId() != "" {
		return s.broker.Refuse(call, fault.New(fault.InvalidRequest, "give ref or placeholder_id, and not both"))
	}
	exchange := *r.exchange
	reply := &relayReply{stream: stream, requestID: call.ID(), boot: s.boot, mayJoin: first.GetAcceptsBodyWithHead()}
	exchange.Body, exchange.Reply = &relayBody{stream, first.GetBody()}, reply
	defer reply.flush() // This is for a panic, which the timer must not outlast.
	err = s.broker.Relay(stream.Context(), call, exchange)
	return cmp.Or(err, reply.flush())
}

// exchangeOf converts a stream's first message, but for the body.
func exchangeOf(first *pb.RelayRequest) broker.Exchange {
	head := first.GetHead()
	return broker.Exchange{
		Ref: wire.Ref(first.GetRef()), PlaceholderID: first.GetPlaceholderId(), BodySHA256: first.GetBodySha256(),
		Method: head.GetMethod(), URL: head.GetUrl(), Header: wire.Header(head.GetHeaders()),
		Length: head.GetContentLength(),
	}
}

type relayBody struct {
	stream relayStream
	part   []byte
}

// Read waits for one message at most, so that a stream of empty ones outlasts no limit.
func (b *relayBody) Read(p []byte) (int, error) {
	if len(b.part) == 0 {
		next, err := b.stream.Recv()
		if err != nil {
			return 0, err
		}
		b.part = next.GetBody()
	}
	n := copy(p, b.part)
	b.part = b.part[n:]
	return n, nil
}
