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

// An idleReader restarts the idle timer whenever something is read.
type idleReader struct {
	from io.Reader
	idle *time.Timer
}

func (r idleReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.idle.Reset(maxIdle)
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
	stopWatching := context.AfterFunc(ctx, end)
	defer stopWatching()
	idle := time.AfterFunc(maxIdle, end)
	defer idle.Stop()
	var copies sync.WaitGroup
	pipe := func(to, from net.Conn) {
		writer := struct{ io.Writer }{to} // A connection's ReadFrom would take a larger buffer of its own.
		_, _ = io.CopyBuffer(writer, idleReader{from, idle}, make([]byte, bufferSize))
		end() // However the copy ends, the tunnel is over.
	}
	copies.Go(func() { pipe(conn, target) })
	copies.Go(func() { pipe(target, conn) })
	copies.Wait()
}

// Serve ends TLS inside a CONNECT, and answers its requests until the client closes or ctx ends.
func Serve(ctx context.Context, w http.ResponseWriter, config *tls.Config, handler http.Handler) {
	conn, err := accept(w)
	if err != nil {
		return
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var upgraded atomic.Bool
	web := monitor.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(w, r)
		if upgraded.Load() {
			cancel()
		}
	}))
	web.ErrorLog = log.New(io.Discard, "", 0)
	web.ConnState = func(conn net.Conn, state http.ConnState) {
		connlimit.ConnState(conn, state)
		upgraded.Store(state == http.StateHijacked)
		if state == http.StateClosed {
			cancel()
		}
	}
	listener := &oneConnListener{conn: tls.Server(conn, config), addr: conn.LocalAddr(), done: ctx.Done()}
	_ = web.Serve(listener) // It returns when ctx has ended.
}

// A oneConnListener gives one connection, and then blocks until done is closed.
type oneConnListener struct {
	conn net.Conn
	addr net.Addr
	done <-chan struct{}
}

func (l *oneConnListener) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return conn, nil
	}
	<-l.done
	return nil, net.ErrClosed
}

func (l *oneConnListener) Close() error   { return nil }
func (l *oneConnListener) Addr() net.Addr { return l.addr }
