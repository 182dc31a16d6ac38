package server

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// fullPart keeps a message within 32 KiB. For a larger one, a client's gRPC takes a buffer of 1 MiB.
	fullPart = 31 << 10
	// A reply is small if it states a length of at most smallReply, and large once it has passed largeReply.
	smallReply, largeReply = 16 << 10, 64 << 10
	// largeReplyMemory is for the part that is being filled, and the buffer in which the connection joins its writes.
	largeReplyMemory = 72 << 10
	// linger is how long a part of a large reply waits for more.
	linger = 5 * time.Millisecond
)

// A relayReply sends a relayed call's reply in few messages, since each one wakes the caller.
// A small reply waits for the end of its call, so that its head, its body and the call's status leave in one write.
// A large one leaves in full parts. Any other, such as a stream of events, is sent as it comes.
type relayReply struct {
	stream    relayStream
	requestID string
	boot      *broker.BootEndpoint
	// mayJoin says that the caller reads a body in the message that has the head.
	mayJoin bool

	// mu guards the rest against the timer.
	mu        sync.Mutex
	head      *pb.HttpResponseHead // nil once it is sent
	held      []byte
	length    int
	lingering *time.Timer
	err       error // of the first send that failed
}

// BootEndpoint and Reserve are what the broker needs to stage a launch.
func (r *relayReply) BootEndpoint() *broker.BootEndpoint { return r.boot }

func (*relayReply) Reserve(ctx context.Context, bytes int64) error {
	return rpcOf(ctx).claimWork(ctx, relayMemory+bytes)
}

func (r *relayReply) Head(status int, header http.Header) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.head = &pb.HttpResponseHead{Status: count(status), Headers: wire.Headers(header), RequestId: r.requestID}
	if length, err := strconv.Atoi(header.Get("Content-Length")); err != nil || length > smallReply {
		r.sendHeld()
	}
	return r.err
}

func (r *relayReply) Part(part []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.length += len(part)
	isSmall := r.head != nil && r.length <= smallReply
	if !isSmall && r.length <= largeReply {
		r.sendHeld()
		r.send(&pb.RelayResponse{Body: part})
		return r.err
	}
	if !isSmall && cap(r.held) < fullPart {
		r.sendHeld()
		r.held = make([]byte, 0, fullPart)
		rpcOf(r.stream.Context()).addWork(largeReplyMemory)
	}
	for len(r.held)+len(part) >= fullPart {
		room := fullPart - len(r.held)
		r.held, part = append(r.held, part[:room]...), part[room:]
		r.sendHeld()
	}
	r.held = append(r.held, part...)
	if !isSmall && r.lingering == nil {
		r.lingering = time.AfterFunc(linger, func() { _ = r.flush() }) // The next part, or the end, reports an error.
	}
	return r.err
}

// flush sends what is held back. The handler must call it before it returns.
func (r *relayReply) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lingering != nil {
		r.lingering.Stop()
		r.lingering = nil
	}
	r.sendHeld()
	return r.err
}

func (r *relayReply) sendHeld() {
	if r.head != nil && !r.mayJoin {
		r.send(&pb.RelayResponse{Head: r.head})
		r.head = nil
	}
	if r.head != nil || len(r.held) > 0 {
		r.send(&pb.RelayResponse{Head: r.head, Body: r.held})
	}
	r.head, r.held = nil, r.held[:0]
}

func (r *relayReply) send(message *pb.RelayResponse) {
	if r.err == nil {
		r.err = r.stream.Send(message)
	}
}
