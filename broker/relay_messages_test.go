package broker_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// lines returns text in which no line is like another, and that the mask need not hold back.
func lines(size int) []byte {
	var text []byte
	for i := 0; len(text) < size; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), '\n')
	}
	return append(text[:size-1], '\n')
}

func (a *relayRig) openRelay(acceptsBodyWithHead bool) pb.CredentialService_RelayClient {
	stream, err := a.As(Subject("acme")).Relay(a.t.Context())
	a.Must(err)
	head := &pb.HttpRequestHead{Method: http.MethodGet, Url: API + "/servers"}
	a.Must(stream.Send(&pb.RelayRequest{Ref: Ref("acme-api"), Head: head, AcceptsBodyWithHead: acceptsBodyWithHead}))
	a.Must(stream.CloseSend())
	return stream
}

// The first release's client drops a body that comes with the head.
func TestRepliesArriveWholeInFewMessages(t *testing.T) {
	withRelay(t, func(t *testing.T, api *relayRig) {
		for _, c := range []struct {
			size                  int
			statesLength, accepts bool
			mostMessages          int
		}{
			{1 << 10, true, true, 1},
			{1 << 10, true, false, 2},
			{16 << 10, true, true, 1},
			{16<<10 + 1, true, true, 20},
			{1 << 10, false, true, 3},
			{1 << 20, false, false, 100},
			{1 << 20, true, true, 100},
		} {
			want := lines(c.size)
			api.answers(func(w http.ResponseWriter, _ *http.Request) {
				if c.statesLength {
					w.Header().Set("Content-Length", strconv.Itoa(c.size))
				}
				for rest := want; len(rest) > 0; rest = rest[min(len(rest), 1500):] {
					time.Sleep(time.Microsecond)
					_, _ = w.Write(rest[:min(len(rest), 1500)])
					_ = http.NewResponseController(w).Flush()
				}
			})
			var got []byte
			stream, messages := api.openRelay(c.accepts), 0
			for ; ; messages++ {
				message, err := stream.Recv()
				if errors.Is(err, io.EOF) {
					break
				}
				api.Must(err)
				hasHead, size := message.GetHead() != nil, len(message.GetBody())
				if hasHead != (messages == 0) || hasHead && size > 0 && !c.accepts || size > 31<<10 {
					t.Errorf("%+v: message %d has a head: %v, and %d bytes", c, messages, hasHead, size)
				}
				got = append(got, message.GetBody()...)
			}
			if !bytes.Equal(got, want) || messages > c.mostMessages {
				t.Errorf("%+v: got %d bytes in %d messages", c, len(got), messages)
			}
		}
	})
}

func TestAStreamsEventsAreNotHeldBack(t *testing.T) {
	withRelay(t, func(t *testing.T, api *relayRig) {
		sizes := []int{10, 100 << 10, 10, 10}
		api.answers(func(w http.ResponseWriter, _ *http.Request) {
			for _, size := range sizes {
				_, _ = w.Write(lines(size))
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Second)
			}
		})
		stream, start := api.openRelay(true), time.Now()
		for i, missing := range sizes {
			for missing > 0 {
				message, err := stream.Recv()
				api.Must(err)
				missing -= len(message.GetBody())
			}
			if late := time.Since(start) - time.Duration(i)*time.Second; late > 10*time.Millisecond || missing != 0 {
				t.Errorf("event %d came %v late by the test's own clock, with %d bytes of the next", i, late, -missing)
			}
		}
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			t.Errorf("the stream ended with %v", err)
		}
	})
}
