// Package freeport finds ports for programs that a test must tell where to listen.
//
// A port that the system has chosen is free for any other listener until the program has started, and again while
// it restarts. So these ports are below those that the system chooses from, and a process gets each only once.
package freeport

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
)

const first, count = 20_000, 10_000

var (
	// start keeps apart the tests of several packages, which run at the same time.
	start = rand.Int64N(count) //nolint:gosec // It is no secret.
	tried atomic.Int64
)

// Addr returns an address on loopback at which nothing listens.
func Addr(tb testing.TB) string {
	tb.Helper()
	for {
		try := tried.Add(1)
		addr := "127.0.0.1:" + strconv.FormatInt(first+(start+try)%count, 10)
		listener, err := net.Listen("tcp", addr)
		if err == nil {
			_ = listener.Close()
			return addr
		}
		if try >= count {
			tb.Fatalf("no port is free: %v", err)
		}
	}
}
