package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// identity returns the options by which each side proves who it is.
func (c Config) identity() ([]grpc.DialOption, error) {
	base := &tls.Config{MinVersion: tls.VersionTLS12}
	switch {
	case (c.CertFile == "") != (c.KeyFile == ""):
		return nil, errors.New("a client certificate needs both CREDBROKER_CERT_FILE and CREDBROKER_KEY_FILE")
	case c.CertFile != "":
		pair, err := pemfile.NewPair(c.CertFile, c.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate: %w", err)
		}
		base.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			cert, _ := pair.Get() // In mid-rotation, this is the last good one.
			return cert, nil
		}
	case c.TokenFile == "":
		return nil, errors.New("the caller has no identity; " +
			"set CREDBROKER_TOKEN_FILE, or CREDBROKER_CERT_FILE and CREDBROKER_KEY_FILE")
	}

	transport := credentials.NewTLS(base)
	if c.CAFile != "" {
		read, err := lastGood(func() (credentials.TransportCredentials, error) {
			config := base.Clone()
			var err error
			config.RootCAs, err = pemfile.ReadPool(c.CAFile)
			return credentials.NewTLS(config), err
		})
		if err != nil {
			return nil, fmt.Errorf("reading the broker's CA: %w", err)
		}
		transport = rotatingCA{transport, read}
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if c.ServerName != "" {
		options = append(options, grpc.WithAuthority(c.ServerName))
	}
	if c.TokenFile != "" {
		token, err := newTokenFile(c.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("reading the caller's token: %w", err)
		}
		options = append(options, grpc.WithPerRPCCredentials(token))
	}
	return options, nil
}

// lastGood reads once, and returns a function that reads again. That gives the
// last good value while a file is missing or half written.
func lastGood[T any](read func() (T, error)) (func() T, error) {
	first, err := read()
	var last atomic.Pointer[T]
	last.Store(&first)
	return func() T {
		value, err := read()
		if err != nil {
			return *last.Load()
		}
		last.Store(&value)
		return value
	}, err
}

// rotatingCA reads the CA file again for each new connection.
type rotatingCA struct {
	credentials.TransportCredentials
	current func() credentials.TransportCredentials
}

func (r rotatingCA) ClientHandshake(
	ctx context.Context, authority string, conn net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	return r.current().ClientHandshake(ctx, authority, conn)
}

func (r rotatingCA) Clone() credentials.TransportCredentials { return r }
