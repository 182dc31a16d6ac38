package credbroker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/credbroker/credbroker/internal/dev/fakeservers"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/monitor"
)

// devHetznerHost is in no DNS, so a client that misses the agent reaches nobody.
const devHetznerHost = "api.hetzner.test"

// devClouds are the stand-ins of 'credbroker dev', on loopback.
type devClouds struct {
	ca      *throwaway.CA
	sts     *fakests.STS
	hetzner fakeservers.Projects

	stsListener, hetznerListener net.Listener
	// hetznerName is the host and port that clients dial. An intercepting agent listens on that port,
	// so it is not the stand-in's own, and is not 443, which only root can have.
	hetznerName string
}

// listenForDevClouds finds the stand-ins their addresses. They have no accounts yet, and do not answer until serve.
func listenForDevClouds(ctx context.Context) (*devClouds, error) {
	c := &devClouds{ca: throwaway.NewCA(), sts: &fakests.STS{}, hetzner: fakeservers.Projects{}}
	var err error
	c.stsListener, err = listenOnLoopback(ctx)
	if err != nil {
		return nil, err
	}
	c.hetznerListener, err = listenOnLoopback(ctx)
	if err != nil {
		_ = c.stsListener.Close()
		return nil, err
	}
	port, err := freePort(ctx)
	if err != nil {
		c.close()
		return nil, err
	}
	c.hetznerName = net.JoinHostPort(devHetznerHost, port)
	return c, nil
}

func listenOnLoopback(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
}

// freePort is for a server whose URL must be known before it listens.
func freePort(ctx context.Context) (string, error) {
	listener, err := listenOnLoopback(ctx)
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

func (c *devClouds) close() {
	_ = c.stsListener.Close()
	_ = c.hetznerListener.Close()
}

func (c *devClouds) stsURL() string     { return "http://" + c.stsListener.Addr().String() }
func (c *devClouds) hetznerURL() string { return "https://" + c.hetznerName + "/v1" }

// serve answers until stop is called.
func (c *devClouds) serve() (stop func(), err error) {
	pair, err := tls.X509KeyPair(c.ca.Issue(x509.ExtKeyUsageServerAuth, devHetznerHost))
	if err != nil {
		return nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	stopSTS := serveStandIn(c.stsListener, c.sts)
	stopHetzner := serveStandIn(tls.NewListener(c.hetznerListener, config), c.hetzner)
	return func() {
		stopSTS()
		stopHetzner()
	}, nil
}

func serveStandIn(listener net.Listener, standIn http.Handler) (stop func()) {
	web := monitor.NewServer(standIn)
	web.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = web.Serve(listener) }() // It returns only when it is stopped.
	return func() { _ = web.Close() }
}

// dial is the broker's way out, which leads only to loopback.
func (c *devClouds) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if addr == c.hetznerName {
		addr = c.hetznerListener.Addr().String()
	}
	if host, _, _ := net.SplitHostPort(addr); !endpoint.IsLoopback(host) {
		return nil, fmt.Errorf("'credbroker dev' dials only loopback; set spec.aws.stsEndpoint to %s", c.stsURL())
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}
