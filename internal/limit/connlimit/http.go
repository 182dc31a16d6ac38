package connlimit

import (
	"net"
	"net/http"
	"time"
)

// HTTP returns the limits for a server of net/http.
func HTTP(total int64, grace time.Duration) Limits {
	// A header of very short lines takes twenty times its size.
	return Limits{Total: total, PerConnection: 32 << 10, Prepaid: 4 << 10, PerByte: 20, Grace: grace}
}

// Probes returns the limits for /metrics and the probes, from a program's memory limit.
// The grace is short, since the kubelet's probe must not wait behind a flood.
func Probes(memoryLimit int64) Limits { return HTTP(memoryLimit/32, 50*time.Millisecond) }

// Admit protects a request's connection until dismiss is called. It does nothing if the listener has no limits.
func Admit(r *http.Request) (dismiss func()) {
	addr, ok := r.Context().Value(http.LocalAddrContextKey).(localAddr)
	if !ok {
		return func() {}
	}
	return addr.conn.Admit()
}

// Below returns a request's connection as the inner listener gave it, or nil if the listener has no limits.
func Below(r *http.Request) net.Conn {
	addr, ok := r.Context().Value(http.LocalAddrContextKey).(localAddr)
	if !ok {
		return nil
	}
	return addr.conn.Conn
}

// ConnState is for an http.Server. It makes a connection as good as new after each request,
// since net/http then holds nothing of what was sent.
func ConnState(conn net.Conn, state http.ConnState) {
	if addr, ok := conn.LocalAddr().(localAddr); ok && state == http.StateIdle {
		dismiss := addr.conn.Admit()
		dismiss()
	}
}
