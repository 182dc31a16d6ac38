// Package tunnel is the agent's HTTPS proxy. It ends TLS for the hosts that it
// has a certificate for, and passes all other connections on unread.
package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/limit/connlimit"
	"github.com/credbroker/credbroker/internal/monitor"
)

// accept answers a CONNECT, and takes its connection over.
func accept(w http.ResponseWriter) (net.Conn, error) {
	conn, stream, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{}) // The write shows a connection that is gone.
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return buffered{conn, stream.Reader}, nil
}

// buffered is a connection of which some may have been read already.
type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) {
	if b.reader.Buffered() > 0 {
		return b.reader.Read(p)
	}
	return b.Conn.Read(p)
}

// bufferSize is small, since a thousand tunnels have two each.
const bufferSize = 4 << 10

// maxIdle is longer than a controller's watches stay silent.
const maxIdle = 30 * time.Minute

// lively puts a timer off whenever something is read.
type lively struct {
	from io.Reader
	idle *time.Timer
}

func (l lively) Read(p []byte) (int, error) {
	n, err := l.from.Read(p)
	l.idle.Reset(maxIdle)
	return n, err
}

// Pass joins a CONNECT to target, until either side closes, both are silent for long, or ctx ends.
func Pass(ctx context.Context, w http.ResponseWriter, target net.Conn) {
	defer target.Close()
	conn, err := accept(w)
	if err != nil {
		return
	}
	end := func() { _, _ = conn.Close(), target.Close() }
	defer context.AfterFunc(ctx, end)()
	idle := time.AfterFunc(maxIdle, end)
	defer idle.Stop()
	var copies sync.WaitGroup
	for _, ends := range [][2]net.Conn{{conn, target}, {target, conn}} {
		copies.Go(func() {
			writer := struct{ io.Writer }{ends[0]}                                        // A connection's ReadFrom would take a larger buffer of its own.
			_, _ = io.CopyBuffer(writer, lively{ends[1], idle}, make([]byte, bufferSize)) // However it ends, the tunnel is over.
			end()
		})
	}
	copies.Wait()
}

// Serve answers the requests inside a CONNECT to one of the Authority's hosts,
// until the client closes or ctx ends.
func (a *Authority) Serve(ctx context.Context, w http.ResponseWriter, host string, handler http.Handler) {
	conn, err := accept(w)
	if err != nil {
		return
	}
	defer conn.Close()
	ctx, over := context.WithCancel(ctx)
	defer over()
	var upgraded atomic.Bool
	web := monitor.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler.ServeHTTP(w, r); upgraded.Load() {
			over()
		}
	}))
	web.ErrorLog = log.New(io.Discard, "", 0)
	web.ConnState = func(conn net.Conn, state http.ConnState) {
		connlimit.ConnState(conn, state)
		if upgraded.Store(state == http.StateHijacked); state == http.StateClosed {
			over()
		}
	}
	_ = web.Serve(&single{tls.Server(conn, a.leaves[host]), conn.LocalAddr(), ctx.Done()}) // It returns when that is over.
}

// single is a listener with one connection.
type single struct {
	conn net.Conn
	addr net.Addr
	over <-chan struct{}
}

func (s *single) Accept() (conn net.Conn, err error) {
	if conn, s.conn = s.conn, nil; conn != nil {
		return conn, nil
	}
	<-s.over
	return nil, net.ErrClosed
}

func (s *single) Close() error   { return nil }
func (s *single) Addr() net.Addr { return s.addr }
