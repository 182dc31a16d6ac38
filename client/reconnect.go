package client

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/retry"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// longestRedial is gRPC's longest pause between two dials. Its ResetConnectBackoff
	// would cut one short, but races with a change of the addresses.
	longestRedial = time.Second
	// reconnectWait is how long a relayed call waits for a replica. It covers one such pause.
	reconnectWait = 1500 * time.Millisecond
	reconnectPoll = 100 * time.Millisecond
)

// A reconnector carries relayed calls over the moments of a rolling restart in which no replica is connected:
// a Service has led to one that has gone, or gRPC has yet to notice one that is back.
type reconnector struct {
	// outage is set from a wait in vain until the next success. Calls then fail at once.
	outage atomic.Bool
}

// openStream tries again only while there is no stream. Nothing has been sent then, so that is safe for a write too.
func (r *reconnector) openStream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
	open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	stream, err := open(ctx, desc, conn, method, opts...)
	isRelay := method == pb.CredentialService_Relay_FullMethodName
	if isRelay && status.Code(err) == codes.Unavailable && !r.outage.Load() {
		deadline := time.Now().Add(reconnectWait)
		for status.Code(err) == codes.Unavailable {
			if !time.Now().Before(deadline) {
				r.outage.Store(true)
				break
			}
			if !retry.Sleep(ctx, reconnectPoll) {
				break
			}
			stream, err = open(ctx, desc, conn, method, opts...)
		}
	}
	if err == nil {
		r.outage.Store(false)
	}
	return stream, err
}
