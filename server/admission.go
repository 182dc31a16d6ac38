package server

import (
	"context"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/limit/budget"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// budgetTimeout is how long a call waits for memory before it is refused.
	budgetTimeout = 2 * time.Second
	// arrivalYields is how often a new call that finds no room lets other goroutines run before it is refused.
	arrivalYields = 100
	// refusalTimeout is how long a peer may leave its refusals unread.
	refusalTimeout = 5 * time.Second
	// headerLineMemory is what a header takes besides its text.
	headerLineMemory = 64
)

// An rpc is one call, from the arrival of its headers until its handler has returned.
type rpc struct {
	call   *broker.Call
	access access
	conn   *connection
	// cancel interrupts the call's reads and writes.
	cancel context.CancelCauseFunc
	// keep takes over the duty to call end, which otherwise falls to the call's context,
	// since gRPC may never call a handler. It returns false if the call is over already.
	keep func() bool

	loggedIn bool
	refusal  error // why admit will not have the call served

	headers int64         // the memory of the call and its headers
	claim   *budget.Claim // nil if the connection pays, as it does for strangers and refusals

	// A relay reads its body in another goroutine, so mu guards the rest.
	mu sync.Mutex
	// The claim is for headers and these.
	window, message, work int64
	holders               []budget.Holder
	// assigned says that the request is known, and with it the tenant, if it names one.
	assigned bool
	tenant   string
	// exchange is a relay's first message, converted.
	exchange *broker.Exchange
}

type rpcKey struct{}

func rpcOf(ctx context.Context) *rpc {
	r, _ := ctx.Value(rpcKey{}).(*rpc)
	return r
}

// callOf returns the call that a handler's context is for.
func callOf(ctx context.Context) *broker.Call { return rpcOf(ctx).call }

// admit sees each call when only its headers have been read. It runs in the goroutine that
// reads the connection, so nothing more is buffered until it returns.
//
// It leaves refusing to the interceptors, which count and record it. An error from here
// would also leak the timer of the call's deadline, which gRPC does not stop in that case.
func (c *chain) admit(ctx context.Context, info *tap.Info) (context.Context, error) {
	p, _ := peer.FromContext(ctx)
	conn := p.LocalAddr.(connectionAddr).connection
	r := &rpc{
		call: broker.NewCall(path.Base(info.FullMethodName), conn.peer), access: methods[info.FullMethodName],
		conn: conn, headers: callMemory + headerMemory(info.Header), window: window,
	}
	// A caller that connects before its documents are loaded must not stay among the unlisted.
	if owner := r.conn.owner.Load(); r.access == loggedIn && (owner == nil || *owner == unlisted) {
		c.loginConnection(ctx, r)
	}
	if owner := r.conn.owner.Load(); owner != nil && r.refusal == nil {
		c.claimArrival(ctx, r, *owner)
	}
	if r.refusal != nil {
		select {
		case r.conn.refusals <- struct{}{}:
		case <-time.After(refusalTimeout): // gRPC cannot close a connection while admit runs.
			_ = r.conn.Close()
			return ctx, r.refusal
		}
	}
	if r.claim == nil {
		r.conn.charge(r.headers + window)
	}
	r.keep = context.AfterFunc(ctx, r.end)
	ctx, r.cancel = context.WithCancelCause(context.WithValue(ctx, rpcKey{}, r))
	return ctx, nil
}

func headerMemory(header metadata.MD) (size int64) {
	for name, values := range header {
		for _, value := range values {
			size += int64(len(name) + len(value) + headerLineMemory)
		}
	}
	return size
}

// loginConnection logs a call in on a connection that has no listed owner, and makes it that caller's.
func (c *chain) loginConnection(ctx context.Context, r *rpc) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.conn.life, cancel)()
	defer func() {
		if value := recover(); value != nil { // No interceptor stands above this.
			r.refusal = c.broker.Refuse(r.call, panicked(value))
		}
	}()
	r.refusal = c.login(ctx, r)
	if r.refusal != nil {
		return
	}
	caller := callerOf(r.call)
	if owner := r.conn.owner.Load(); owner != nil && *owner == caller {
		return
	}
	if err := r.conn.adopt(caller); err != nil {
		r.refusal = c.broker.Refuse(r.call, err)
	}
}

// claimArrival has a connection's owner pay for a new call, and for what its peer can send unasked.
func (c *chain) claimArrival(ctx context.Context, r *rpc, owner budget.Holder) {
	claim, holders := c.memory.callers.Claim(), []budget.Holder{owner, partOf(owner, "the caller, with its new calls,")}
	err := claim.Set(ctx, 0, r.headers+window, holders...)
	// In a burst, earlier calls need only a turn on the processor to need less. This call must
	// not sleep, since that holds up the whole connection. After a refusal, yielding is no use for a while.
	for try := 0; err != nil && try < arrivalYields && time.Since(r.conn.refusedAt) > budgetTimeout; try++ {
		runtime.Gosched()
		err = claim.Set(ctx, 0, r.headers+window, holders...)
	}
	if err != nil {
		r.conn.refusedAt = time.Now()
		r.refusal = c.broker.Refuse(r.call, err)
		return
	}
	r.claim, r.holders = claim, holders
}

// end gives back what admit has taken.
func (r *rpc) end() { r.conn.afterWrite(r.release) }

func (r *rpc) release() {
	if r.claim != nil {
		r.claim.Release()
		return
	}
	r.conn.charge(-r.headers - window)
	if r.refusal != nil {
		<-r.conn.refusals
	}
}

// authenticate answers with what admit has found, or else logs the call in.
func (c *chain) authenticate(ctx context.Context) (context.Context, error) {
	r := rpcOf(ctx)
	switch {
	case r.refusal != nil:
		return ctx, r.refusal
	case r.access == anyone, r.loggedIn:
		return ctx, nil
	case r.access == loggedIn:
		return ctx, c.login(ctx, r)
	default:
		return ctx, c.broker.Refuse(r.call, fault.New(fault.NotAllowed, "nobody may call this method"))
	}
}

func (c *chain) login(ctx context.Context, r *rpc) error {
	proof, err := proofOf(ctx)
	if err != nil {
		return c.broker.Refuse(r.call, err)
	}
	if err := c.broker.Login(ctx, r.call, proof); err != nil {
		return err
	}
	r.loggedIn = true
	return nil
}

func proofOf(ctx context.Context) (proof authz.Proof, err error) {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(strings.TrimSpace(values[0]), " ")
		if len(values) > 1 || !strings.EqualFold(scheme, "bearer") || token == "" {
			return proof, fault.New(fault.Unauthenticated, `send one authorization header, as "Bearer TOKEN"`)
		}
		proof.Token = secret.New(strings.TrimSpace(token))
	} else if p, ok := peer.FromContext(ctx); ok {
		info, _ := p.AuthInfo.(credentials.TLSInfo)
		proof.Certificates = info.State.PeerCertificates
	}
	return proof, nil
}
