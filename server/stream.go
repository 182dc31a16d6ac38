package server

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// unwrittenAtOnce is how many replies of a stream may wait to be written. gRPC's own limit
// counts only their bytes, which lets thousands of tiny ones pile up.
const unwrittenAtOnce = 64

// A stream reads and writes the messages of a streaming call within the budget.
type stream struct {
	grpc.ServerStream
	chain      *chain
	rpc        *rpc
	oneRequest bool

	received, sent bool
	unwritten      chan struct{}
}

func newStream(c *chain, inner grpc.ServerStream, info *grpc.StreamServerInfo) *stream {
	return &stream{
		ServerStream: inner, chain: c, rpc: rpcOf(inner.Context()), oneRequest: !info.IsClientStream,
		unwritten: make(chan struct{}, unwrittenAtOnce),
	}
}

func (s *stream) RecvMsg(m any) error {
	if s.received {
		return s.rpc.receive(s.Context(), m.(proto.Message), false)
	}
	s.received = true
	return s.chain.receiveFirst(s.Context(), m.(proto.Message), s.oneRequest)
}

// SendMsg keeps nothing of m.
func (s *stream) SendMsg(m any) error {
	ctx := s.Context()
	if len(s.unwritten) > 0 { // Only an earlier reply can make this one wait.
		defer time.AfterFunc(peerTimeout, s.rpc.stall).Stop()
	}
	select {
	case s.unwritten <- struct{}{}:
	case <-ctx.Done():
		return stalledOr(ctx, ctx.Err())
	}
	var retained int64
	if !s.sent { // If the first reply is stuck, the call stays in memory after its handler has returned.
		s.sent, retained = true, s.rpc.headers
	}
	out, err := s.rpc.encode(ctx, m.(proto.Message), retained)
	if err != nil {
		return err
	}
	out.written = s.unwritten
	return stalledOr(ctx, s.ServerStream.SendMsg(out))
}
