package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// RequestIDHeader is added to a relayed reply, and finds it in the broker's audit log.
const RequestIDHeader = "Credbroker-Request-Id"

// partSize keeps a part's message within 32 KiB. For a larger one, gRPC takes a buffer of 1 MiB.
const partSize = 31 << 10

// Relay returns a transport whose requests the broker makes, with a Credential
// that this process never sees. It repeats none. An error that matches
// [ErrTemporary], [ErrDenied] or [ErrInvalid] says that the request was not sent.
func (c *Client) Relay(reference string) http.RoundTripper { return relay{c, reference} }

type relay struct {
	client    *Client
	reference string
}

type relayStream = grpc.BidiStreamingClient[pb.RelayRequest, pb.RelayResponse]

func (r relay) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	stream, err := r.open(ctx, req)
	if err == nil && !fitsFirstMessage(req) {
		go func() {
			if err := upload(stream, req.Body); err != nil {
				cancel(err) // Closing our side would pass a part of the body off as the whole.
			}
		}()
	} else if req.Body != nil {
		_ = req.Body.Close()
	}
	if err != nil {
		cancel(nil)
		return nil, err
	}
	failure := func(err error) error { return receiveError(err, context.Cause(ctx)) }
	body := &relayedBody{stream: stream, cancel: cancel, failure: failure}
	first, err := stream.Recv()
	if err != nil {
		defer cancel(nil)
		return nil, failure(err)
	}
	head := first.GetHead()
	body.part = first.GetBody()
	status := int(head.GetStatus())
	reply := &http.Response{
		StatusCode: status, Status: strconv.Itoa(status) + " " + http.StatusText(status),
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: wire.Header(head.GetHeaders()), Body: body, Request: req,
	}
	reply.ContentLength, err = strconv.ParseInt(reply.Header.Get("Content-Length"), 10, 64)
	if err != nil {
		reply.ContentLength = -1
	}
	reply.Header.Set(RequestIDHeader, head.GetRequestId())
	return reply, nil
}

func (r relay) open(ctx context.Context, req *http.Request) (relayStream, error) {
	first, err := r.selectCredential(ctx)
	if err != nil {
		return nil, err
	}
	if req.Host != "" && !strings.EqualFold(req.Host, req.URL.Host) {
		return nil, invalid(errors.New("the request's Host is not that of its URL"))
	}
	url := *req.URL
	url.Fragment, url.User = "", nil
	head := &pb.HttpRequestHead{
		Method:  strings.ToValidUTF8(cmp.Or(req.Method, http.MethodGet), "?"),
		Url:     strings.ToValidUTF8(url.String(), "\ufffd"),
		Headers: wire.Headers(req.Header), ContentLength: req.ContentLength,
	}
	if req.ContentLength == 0 && req.Body != nil && req.Body != http.NoBody {
		head.ContentLength = -1
	}
	first.Head, first.AcceptsBodyWithHead = head, true
	isWhole := fitsFirstMessage(req)
	if isWhole && req.Body != nil {
		first.Body, err = io.ReadAll(io.LimitReader(req.Body, req.ContentLength+1)) // The broker checks the length.
		if err != nil {
			return nil, fmt.Errorf("reading the request's body: %w", err)
		}
	}
	// Without ClientStreams, the first message also closes our side.
	shape := &grpc.StreamDesc{StreamName: "Relay", ServerStreams: true, ClientStreams: !isWhole}
	stream, err := r.client.conn.NewStream(ctx, shape, pb.CredentialService_Relay_FullMethodName, grpc.StaticMethod())
	if err == nil {
		err = stream.SendMsg(first)
	}
	if err != nil && !errors.Is(err, io.EOF) { // After io.EOF, Recv has the reason.
		return nil, newError(err)
	}
	return &grpc.GenericClientStream[pb.RelayRequest, pb.RelayResponse]{ClientStream: stream}, nil
}

// fitsFirstMessage reports whether a request has no body, or a small one that can be read with no wait.
func fitsFirstMessage(req *http.Request) bool {
	isInMemory := req.GetBody != nil && req.ContentLength > 0
	return req.Body == nil || req.Body == http.NoBody || isInMemory && req.ContentLength <= partSize
}

// selectCredential returns the first message, without its head.
func (r relay) selectCredential(ctx context.Context) (*pb.RelayRequest, error) {
	if p, ok := wire.PlaceholderOf(ctx); ok {
		return &pb.RelayRequest{PlaceholderId: p.ID, BodySha256: p.BodySHA256}, nil
	}
	reference, err := parseRef(r.reference)
	return &pb.RelayRequest{Ref: reference}, err
}

// upload returns only the errors of reading. Those of the stream show when receiving.
func upload(stream relayStream, body io.ReadCloser) error {
	defer body.Close()
	for size := 2 << 10; ; size = min(4*size, partSize) {
		part := make([]byte, size)
		n, err := body.Read(part)
		if n > 0 {
			if sendErr := stream.Send(&pb.RelayRequest{Body: part[:n]}); sendErr != nil {
				break
			}
		}
		if err == io.EOF {
			break
		}
		if err != nil {
			return fmt.Errorf("reading the request's body: %w", err)
		}
	}
	return stream.CloseSend()
}

// receiveError returns the error for a stream that failed after it was opened.
// It keeps a lost connection from looking like a request that was not sent.
func receiveError(err, cause error) error {
	failure := newError(err)
	switch {
	case failure.Reason != "":
		return failure
	case cause != nil:
		return cause
	}
	return &Error{
		Code: codes.Unknown, Reason: string(fault.RelayFailed),
		Message: "the connection to the broker was lost; the request may have had its effect",
	}
}

type relayedBody struct {
	stream  relayStream
	cancel  context.CancelCauseFunc
	failure func(error) error

	part []byte
	err  error
}

func (b *relayedBody) Read(p []byte) (int, error) {
	for len(b.part) == 0 && b.err == nil {
		next, err := b.stream.Recv()
		b.part, b.err = next.GetBody(), err
		if err != nil && !errors.Is(err, io.EOF) {
			b.err = b.failure(err)
		}
	}
	if len(b.part) == 0 {
		return 0, b.err
	}
	n := copy(p, b.part)
	b.part = b.part[n:]
	if len(b.part) == 0 {
		b.part = nil // A slow reader must not keep the part in memory beside its own copy.
	}
	return n, nil
}

func (b *relayedBody) Close() error {
	b.cancel(nil)
	return nil
}
