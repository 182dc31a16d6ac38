package relay

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/limit/connlimit"
	"github.com/credbroker/credbroker/internal/wire/cork"
)

// smallBody is the most that is read before a request is sent on, so that its connection can be used again.
const smallBody = 16 << 10

// An exchange is the way of one request and its reply.
type exchange struct {
	transport http.RoundTripper
	timeout   time.Duration
	// address says where the outgoing request goes.
	address func(*httputil.ProxyRequest)
	// onReply may change the reply, or refuse it.
	onReply func(*http.Response) error
}

// forward sends a request to a destination through a transport, and streams the reply back.
func forward(w http.ResponseWriter, r *http.Request, transport http.RoundTripper, to Destination) error {
	target, err := to.URL(r)
	if err != nil {
		return err
	}
	limit := timeout
	if to.Long {
		limit = longTimeout
	}
	return exchange{
		transport: transport,
		timeout:   limit,
		address:   func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = target, "" },
		onReply: func(reply *http.Response) error {
			if to.RewriteLink != nil {
				if err := rewriteLinks(reply, to.RewriteLink); err != nil {
					return err
				}
			}
			if to.OnReply != nil {
				return to.OnReply(reply)
			}
			return nil
		},
	}.run(w, r)
}

func (e exchange) run(w http.ResponseWriter, r *http.Request) error {
	if !r.ProtoAtLeast(1, 1) {
		return refusal.Malformed("use HTTP/1.1; under HTTP/1.0 a reply that breaks off looks whole")
	}
	control := http.NewResponseController(w)
	// Otherwise an early reply makes the server discard parts of the body that is still being sent on.
	if err := control.EnableFullDuplex(); err != nil {
		return err
	}
	deadline := time.Now().Add(e.timeout)
	// If these fail, the server's own deadlines hold.
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)
	// gRPC would send a context's deadline in a header that is new each time, and so push the token out of HTTP/2's table.
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer time.AfterFunc(e.timeout, func() { cancel(context.DeadlineExceeded) }).Stop()
	r = r.WithContext(ctx)
	if err := settleBody(w, r); err != nil {
		return err
	}

	var failure error
	proxy := &httputil.ReverseProxy{
		Transport:      e.transport,
		BufferPool:     copyBuffers,
		ErrorLog:       noLog,
		Rewrite:        e.address,
		ErrorHandler:   func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
		ModifyResponse: e.onReply,
	}
	proxy.ServeHTTP(corked{w, r}, r)
	return failure
}

// settleBody reads a small body to its end, and has the connection closed after any other. The reply may end with
// such a body unread, or still being read. The server would then read the next request at the same time, and panic.
func settleBody(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength == 0 {
		return nil
	}
	if r.ContentLength < 0 || r.ContentLength > smallBody {
		w.Header().Set("Connection", "close")
		return nil
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.Header().Set("Connection", "close")
		return refusal.Malformed("the request's body broke off")
	}
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, _ = r.GetBody()
	return nil
}

// corked has a large part of a reply reach the kernel in one write.
type corked struct {
	http.ResponseWriter
	request *http.Request
}

// unbuffered is the size from which net/http writes a part at once, and in pieces.
const unbuffered = 4 << 10

func (c corked) Write(part []byte) (int, error) {
	conn, canCork := connlimit.Below(c.request).(*cork.Conn)
	if !canCork || len(part) < unbuffered {
		return c.ResponseWriter.Write(part)
	}
	conn.Cork()
	n, err := c.ResponseWriter.Write(part)
	return n, cmp.Or(err, http.NewResponseController(c.ResponseWriter).Flush(), conn.Uncork())
}

// Unwrap is for http.ResponseController.
func (c corked) Unwrap() http.ResponseWriter { return c.ResponseWriter }

var noLog = log.New(io.Discard, "", 0)

// copyBufferSize is what a ReverseProxy with no pool would allocate for each reply.
const copyBufferSize = 32 << 10

var copyBuffers = &bufferPool{sync.Pool{New: func() any { return new([copyBufferSize]byte) }}}

// A bufferPool keeps pointers to arrays, since putting a slice into a sync.Pool allocates.
type bufferPool struct{ arrays sync.Pool }

func (p *bufferPool) Get() []byte       { return p.arrays.Get().(*[copyBufferSize]byte)[:] }
func (p *bufferPool) Put(buffer []byte) { p.arrays.Put((*[copyBufferSize]byte)(buffer)) }
