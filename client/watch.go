package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const longestPause = 5 * time.Second

// Watch yields what Issue would return, and then each renewal. It reconnects by
// itself, with the token that the file holds then, and may yield a credential
// again when it has.
//
// After an error that matches [ErrTemporary], the last credential is good until
// it expires, and Watch keeps trying. After any other error, stop using that
// credential. The sequence then ends, unless the error matches [ErrRevoked] and a
// replacement may follow. It also ends when ctx does.
func (c *Client) Watch(ctx context.Context, reference, endpoint string) iter.Seq2[*Credential, error] {
	return func(yield func(*Credential, error) bool) {
		r, err := parseRef(reference)
		if err != nil {
			yield(nil, err)
			return
		}
		request := &pb.WatchRequest{Ref: r, Endpoint: strings.ToValidUTF8(endpoint, "\ufffd")}
		for pause := firstPause; ; pause = min(2*pause, longestPause) {
			served, failure := c.stream(ctx, request, yield)
			if failure == nil || ctx.Err() != nil {
				return
			}
			if failure.Is(ErrRevoked) {
				request.HeldLeaseId = ""
			}
			if served {
				pause = firstPause
			}
			// Streams end in the ordinary course of things. The next one shows if anything is wrong.
			routine := served && (failure.Reason == "" || failure.Code == codes.Unauthenticated || failure.Reason == string(fault.ShuttingDown))
			if !routine && (!yield(nil, failure) || !failure.Is(ErrTemporary) && !failure.Is(ErrRevoked)) {
				return
			}
			if !rest(ctx, max(pause, failure.RetryAfter)) {
				return
			}
		}
	}
}

// stream passes one stream's credentials on. The failure is nil if yield has had enough.
func (c *Client) stream(ctx context.Context, request *pb.WatchRequest, yield func(*Credential, error) bool) (served bool, failure *Error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.rpc.Watch(ctx, request)
	for err == nil {
		var reply *pb.WatchResponse
		if reply, err = stream.Recv(); err == nil {
			served, request.HeldLeaseId = true, reply.GetCredential().GetLeaseId()
			if !yield(newCredential(reply.GetCredential(), reply.GetRequestId()), nil) {
				return served, nil
			}
		}
	}
	if errors.Is(err, io.EOF) { // Only a proxy in between ends a stream with no error.
		err = status.Error(codes.Unavailable, "the stream ended")
	}
	return served, newError(err)
}
