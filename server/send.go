package server

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/internal/limit/budget"
)

// queuedMemory is what a message takes in gRPC's queue, besides its bytes.
const queuedMemory = 256

// buffers has every power of two from 2 KiB. The sizes of gRPC's own pool jump from 32 KiB to 1 MiB.
var buffers = mem.NewTieredBufferPool(
	256, 2<<10, 4<<10, 8<<10, 16<<10, 32<<10, 64<<10, 128<<10, 256<<10, 512<<10, 1<<20, 2<<20,
)

// A reply is an encoded message. It counts against its call's shares until gRPC has written it,
// which a caller that does not read can put off for as long as its connection lasts.
type reply struct {
	mem.Buffer
	references atomic.Int32
	conn       *connection
	memory     int64
	claim      *budget.Claim // nil if the connection pays
	written    chan struct{} // unless nil, has a place that this reply frees
}

// encode also charges for retained bytes, which gRPC keeps for as long as the reply.
func (r *rpc) encode(ctx context.Context, m proto.Message, retained int64) (*reply, error) {
	// A compressed copy would escape the count. gRPC compresses only if the caller has.
	if source, ok := grpc.ServerTransportStreamFromContext(ctx).(messageSource); ok && source.RecvCompress() != "" {
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // It fails only after the first reply, when it is done.
	}
	size := proto.Size(m)
	data := new([]byte)
	if mem.IsBelowBufferPoolingThreshold(size) {
		*data = make([]byte, size)
	} else {
		data = buffers.Get(size)
	}
	if _, err := (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*data)[:0], m); err != nil {
		return nil, err
	}
	out := &reply{Buffer: mem.NewBuffer(data, buffers), conn: r.conn, memory: int64(cap(*data)) + queuedMemory + retained}
	out.references.Store(1)
	if r.claim == nil {
		r.conn.charge(out.memory)
	} else {
		out.claim = r.claim.Beside(out.memory)
		r.conn.hold(out.claim)
	}
	return out, nil
}

func (r *reply) Ref() { r.references.Add(1) }

func (r *reply) Free() {
	if r.references.Add(-1) > 0 {
		return
	}
	r.Buffer.Free()
	if r.claim == nil {
		r.conn.charge(-r.memory)
	} else {
		r.conn.release(r.claim)
	}
	if r.written != nil {
		<-r.written
	}
}

// codec hands gRPC the replies that encode has made. Requests never pass it.
type codec struct{ encoding.CodecV2 }

func (codec) Marshal(v any) (mem.BufferSlice, error) { return mem.BufferSlice{v.(*reply)}, nil }
