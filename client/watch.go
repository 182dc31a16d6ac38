package client

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/retry"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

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
		pauses := retry.NewBackoff(firstPause, longestPause)
		for {
			served, failure := c.stream(ctx, request, yield)
			if failure == nil || ctx.Err() != nil {
				return
			}
			if failure.Is(ErrRevoked) {
				request.HeldLeaseId = ""
			}
			if served {
				pauses.Reset()
			}
			// Streams end in the ordinary course of things. The next one shows if anything is wrong.
			if !served || !isRoutineEnd(failure) {
				wantsMore := yield(nil, failure)
				mayRecover := failure.Is(ErrTemporary) || failure.Is(ErrRevoked)
				if !wantsMore || !mayRecover {
					return
				}
			}
			if !retry.Sleep(ctx, nextPause(pauses, failure)) {
				return
			}
		}
	}
}

// isRoutineEnd reports whether a stream ended because its connection closed, its token expired or its broker stopped.
func isRoutineEnd(failure *Error) bool {
	return failure.Reason == "" || failure.Code == codes.Unauthenticated || failure.Reason == string(fault.ShuttingDown)
}

// stream yields one stream's credentials, and reports whether there were any.
// The failure is nil if yield has returned false.
func (c *Client) stream(
	ctx context.Context, request *pb.WatchRequest, yield func(*Credential, error) bool,
) (served bool, failure *Error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.rpc.Watch(ctx, request)
	if err != nil {
		return false, streamError(err)
	}
	for {
		reply, err := stream.Recv()
		if err != nil {
			return served, streamError(err)
		}
		served = true
		request.HeldLeaseId = reply.GetCredential().GetLeaseId()
		if !yield(newCredential(reply.GetCredential(), reply.GetRequestId()), nil) {
			return served, nil
		}
	}
}

func streamError(err error) *Error {
	if errors.Is(err, io.EOF) { // Only a proxy in between ends a stream with no error.
		err = status.Error(codes.Unavailable, "the stream ended")
	}
	return newError(err)
}
