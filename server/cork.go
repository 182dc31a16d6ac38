package server

import (
	"cmp"
	"net"
	"sync/atomic"

	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/internal/wire/cork"
)

// maxRecord is the most that TLS puts into one record.
const maxRecord = 16 << 10

// corkedTLS has each of gRPC's writes reach the kernel in one piece, however many records it makes.
type corkedTLS struct {
	credentials.TransportCredentials
}

func (c corkedTLS) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	below := &cork.Conn{Conn: raw}
	conn, info, err := c.TransportCredentials.ServerHandshake(below)
	if err != nil {
		return nil, nil, err
	}
	return &corkedConn{Conn: conn, below: below}, info, nil
}

func (c corkedTLS) Clone() credentials.TransportCredentials {
	return corkedTLS{c.TransportCredentials.Clone()}
}

type corkedConn struct {
	net.Conn
	below   *cork.Conn
	writing atomic.Bool
}

// Close does not wait to say goodbye to a peer that is holding a write up. Neither does TLS by itself.
func (c *corkedConn) Close() error {
	if c.writing.Load() {
		return c.below.Close()
	}
	return c.Conn.Close()
}

func (c *corkedConn) Write(p []byte) (int, error) {
	if len(p) <= maxRecord {
		return c.Conn.Write(p)
	}
	c.writing.Store(true)
	defer c.writing.Store(false)
	c.below.Cork()
	n, err := c.Conn.Write(p)
	return n, cmp.Or(err, c.below.Uncork())
}
