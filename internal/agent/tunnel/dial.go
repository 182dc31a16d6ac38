package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

const dialTimeout = 15 * time.Second

// ErrLinkLocal refuses the addresses at which a node's own credentials can be had.
var ErrLinkLocal = errors.New("the agent does not connect to link-local or metadata addresses")

// otherMetadata has the metadata services that are not link-local: AWS's and Google's over IPv6, and Alibaba's.
var otherMetadata = []netip.Prefix{
	netip.MustParsePrefix("fd00:ec2::/64"),
	netip.MustParsePrefix("fd20:ce::254/128"),
	netip.MustParsePrefix("100.100.100.200/32"),
}

// A DialFunc opens a connection.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// A Dialer connects on a controller's behalf. Its zero fields stand for the system's.
type Dialer struct {
	Dial   DialFunc
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	// Proxy is the agent's own way out, by default from its HTTPS_PROXY and NO_PROXY.
	Proxy func(*http.Request) (*url.URL, error)
	// ProxyCAs vouch for a proxy that is reached over TLS.
	ProxyCAs *x509.CertPool
}

// Transport returns one for the requests that carry no placeholder, and so are not the broker's business.
// It trusts roots, or the system's CAs if that is nil.
func (d Dialer) Transport(roots *x509.CertPool) *http.Transport {
	return &http.Transport{
		DialContext:            d.DialContext,
		TLSClientConfig:        &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout:    10 * time.Second,
		IdleConnTimeout:        time.Minute,
		MaxIdleConnsPerHost:    16,
		MaxIdleConns:           64,
		MaxResponseHeaderBytes: 256 << 10,
		DisableCompression:     true,
	}
}

func forbidden(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return addr.IsLinkLocalUnicast() || addr.IsLinkLocalMulticast() ||
		slices.ContainsFunc(otherMetadata, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// looksNumeric reports whether a resolver might read a name as an address, as it does 2852039166 and 0xa9fea9fe.
func looksNumeric(host string) bool {
	lastDot := strings.LastIndexByte(strings.TrimSuffix(host, "."), '.')
	lastLabel := strings.ToLower(host[lastDot+1:])
	return strings.Trim(lastLabel, "0123456789.") == "" || strings.HasPrefix(lastLabel, "0x")
}

// DialContext dials the very addresses that it has checked, so a name cannot change its answer in between.
func (d Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if d.Dial == nil {
		d.Dial = new(net.Dialer).DialContext
	}
	if d.Lookup == nil {
		d.Lookup = net.DefaultResolver.LookupNetIP
	}
	if d.Proxy == nil {
		d.Proxy = http.ProxyFromEnvironment
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	literal, notLiteral := netip.ParseAddr(host)
	if forbidden(literal) || notLiteral != nil && looksNumeric(host) {
		return nil, ErrLinkLocal
	}
	proxy, err := d.Proxy(&http.Request{URL: &url.URL{Scheme: "https", Host: address}})
	if err != nil {
		return nil, errors.New("the agent's own HTTPS_PROXY is not a URL") // That error may quote a password.
	}
	if proxy != nil {
		return d.through(ctx, proxy, address)
	}
	addrs := []netip.Addr{literal}
	if notLiteral != nil {
		addrs, err = d.Lookup(ctx, "ip", host)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(addrs, forbidden) {
			return nil, ErrLinkLocal
		}
	}
	err = fmt.Errorf("%s has no address", host)
	for _, addr := range addrs {
		share, cancel := context.WithTimeout(ctx, dialTimeout/time.Duration(min(len(addrs), 4)))
		var conn net.Conn
		conn, err = d.Dial(share, network, net.JoinHostPort(addr.Unmap().String(), port))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// through asks another proxy for a tunnel. That proxy resolves the name.
func (d Dialer) through(ctx context.Context, proxy *url.URL, address string) (net.Conn, error) {
	port, known := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
	if !known {
		return nil, errors.New("the agent's own HTTPS_PROXY must begin with http:// or https://")
	}
	if proxy.Port() != "" {
		port = proxy.Port()
	}
	raw, err := d.Dial(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), port))
	if err != nil {
		return nil, err
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = raw.Close() })
	defer stopWatching()
	conn := raw
	if proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: proxy.Hostname(), RootCAs: d.ProxyCAs, MinVersion: tls.VersionTLS12})
	}
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{},
	}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		login := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		request.Header.Set("Proxy-Authorization", "Basic "+login)
	}
	reader := bufio.NewReader(conn)
	var reply *http.Response
	err = request.Write(conn)
	if err == nil {
		reply, err = http.ReadResponse(reader, request) //nolint:bodyclose // Its body is the tunnel.
	}
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("the agent's own proxy answered with status %d", reply.StatusCode)
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	return buffered{conn, reader}, nil
}
