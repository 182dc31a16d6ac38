package server

import (
	"context"
	"net/http"
	"strconv"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// smallReply is the longest body that waits for the end of its call.
const smallReply = 16 << 10

// A relayReply sends a relayed call's reply. It holds one back that says it is small, so that its head,
// its body and the call's status leave in one write, and wake the caller once.
type relayReply struct {
	stream    relayStream
	requestID string
	boot      *broker.BootEndpoint
	// mayJoin says that the caller reads a body in the message that has the head.
	mayJoin bool

	heldHead *pb.HttpResponseHead
	heldBody []byte
}

// BootEndpoint and Reserve are what the broker needs to stage a launch.
func (r *relayReply) BootEndpoint() *broker.BootEndpoint { return r.boot }

func (*relayReply) Reserve(ctx context.Context, bytes int64) error {
	return rpcOf(ctx).claimWork(ctx, relayMemory+bytes)
}

func (r *relayReply) Head(status int, header http.Header) error {
	r.heldHead = &pb.HttpResponseHead{Status: count(status), Headers: wire.Headers(header), RequestId: r.requestID}
	if length, err := strconv.Atoi(header.Get("Content-Length")); err == nil && length <= smallReply {
		return nil
	}
	return r.release()
}

func (r *relayReply) Part(part []byte) error {
	if r.heldHead != nil && len(r.heldBody)+len(part) <= smallReply {
		r.heldBody = append(r.heldBody, part...)
		return nil
	}
	if err := r.release(); err != nil {
		return err
	}
	return r.stream.Send(&pb.RelayResponse{Body: part})
}

// release sends what is held back.
func (r *relayReply) release() error {
	head, body := r.heldHead, r.heldBody
	r.heldHead, r.heldBody = nil, nil
	if head == nil {
		return nil
	}
	if r.mayJoin || len(body) == 0 {
		return r.stream.Send(&pb.RelayResponse{Head: head, Body: body})
	}
	if err := r.stream.Send(&pb.RelayResponse{Head: head}); err != nil {
		return err
	}
	return r.stream.Send(&pb.RelayResponse{Body: body})
}
