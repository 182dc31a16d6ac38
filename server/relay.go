package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	maxRelaysPerCaller = 256
	// peerPatience is how long a caller may leave a relay waiting, to send or to receive.
	peerPatience = 30 * time.Second
)

type relayStream = grpc.BidiStreamingServer[pb.RelayRequest, pb.RelayResponse]

func (s credentialService) Relay(stream relayStream) error {
	call := callOf(stream.Context())
	defer s.relays.leave(call)
	if err := s.relays.enter(call, "make fewer calls at once"); err != nil {
		return s.broker.Refuse(call, err)
	}
	first, err := patiently(stream.Recv)
	if errors.Is(err, io.EOF) || errors.Is(err, errStalled) || err == nil && first.GetHead() == nil {
		return s.broker.Refuse(call, fault.New(fault.InvalidRequest, "the first message must have the head, and come within %v", peerPatience))
	} else if err != nil {
		return err
	}
	head := first.GetHead()
	if head.GetContentLength() == 0 && len(first.GetBody()) > 0 {
		return s.broker.Refuse(call, fault.New(fault.InvalidRequest, "the request has a body, so content_length must be its length, or -1"))
	}
	return s.broker.Relay(stream.Context(), call, broker.Exchange{
		Ref: wire.Ref(first.GetRef()), Method: head.GetMethod(), URL: head.GetUrl(), Header: wire.Header(head.GetHeaders()),
		Length: head.GetContentLength(), Body: &relayBody{stream, first.GetBody()}, Reply: relayReply{stream, call.ID()},
	})
}

var errStalled = fault.New(fault.Canceled, "the caller left the relay waiting for over %v", peerPatience)

// patiently gives up on a stream's method, which no context can interrupt. The
// method itself ends when the handler returns.
func patiently[T any](wait func() (T, error)) (value T, err error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := wait()
		done <- outcome{value, err}
	}()
	timer := time.NewTimer(peerPatience)
	defer timer.Stop()
	select {
	case o := <-done:
		return o.value, o.err
	case <-timer.C:
		return value, errStalled
	}
}

type relayBody struct {
	stream relayStream
	part   []byte
}

// Read waits for one message at most, so that a stream of empty ones outlasts no limit.
func (b *relayBody) Read(p []byte) (int, error) {
	if len(b.part) == 0 {
		next, err := patiently(b.stream.Recv)
		if err != nil {
			return 0, err
		}
		b.part = next.GetBody()
	}
	n := copy(p, b.part)
	b.part = b.part[n:]
	return n, nil
}

type relayReply struct {
	stream    relayStream
	requestID string
}

func (r relayReply) Head(status int, header http.Header) error {
	return r.send(&pb.RelayResponse{Head: &pb.HttpResponseHead{Status: count(status), Headers: wire.Headers(header), RequestId: r.requestID}})
}

func (r relayReply) Part(part []byte) error {
	return r.send(&pb.RelayResponse{Body: bytes.Clone(part)}) // gRPC may read a message after Send has returned.
}

func (r relayReply) send(m *pb.RelayResponse) error {
	_, err := patiently(func() (struct{}, error) { return struct{}{}, r.stream.Send(m) })
	return err
}
