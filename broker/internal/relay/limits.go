package relay

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
)

// limits are those of one exchange.
type limits struct {
	request           int64
	time              time.Duration
	tooLarge, tooSlow error
}

func newLimits(request int64, time time.Duration) limits {
	return limits{
		request: request, time: time,
		tooLarge: limitError(fmt.Sprintf("the request is over the limit of %d MiB", request>>20)),
		tooSlow:  limitError(fmt.Sprintf("the exchange took longer than the limit of %v", time)),
	}
}

var (
	usualLimits = newLimits(32<<20, 2*time.Minute)
	// longLimits are for an operation that its provider calls Long.
	longLimits = newLimits(16<<30, time.Hour)
)

func (l limits) badLength() error {
	return fault.New(fault.InvalidRequest, "the request's length is not from 0 to the limit of %d MiB", l.request>>20)
}

func (l limits) onBody(ctx context.Context, body io.Reader) io.Reader {
	return &limited{ctx, body, l.request, l.tooLarge}
}

// limited fails where io.LimitReader would pretend that the body had ended. It also
// fails once the exchange's time is up, since net/http waits for a request's body.
type limited struct {
	ctx context.Context //nolint:containedctx // Read has none.
	io.Reader
	left int64
	err  error
}

func (l *limited) Read(p []byte) (int, error) {
	if err := l.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := l.Reader.Read(p)
	l.left -= int64(n)
	if l.left < 0 {
		return 0, l.err
	}
	return n, err
}
