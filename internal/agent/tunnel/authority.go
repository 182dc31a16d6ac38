package tunnel

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"slices"
	"strings"
	"time"
)

// An Authority is a CA that has vouched for some hosts, and whose key is gone.
type Authority struct {
	// PEM is its certificate.
	PEM    []byte
	leaves map[string]*tls.Config
}

// NewAuthority makes a CA that is valid for the given hosts alone.
func NewAuthority(hosts []string) (*Authority, error) {
	caKey, caErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(caErr, err); err != nil {
		return nil, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(10, 0, 0)
	ca := CATemplate(from, until)
	constrain(ca, hosts)
	der, err := x509.CreateCertificate(rand.Reader, ca, ca, caKey.Public(), caKey)
	if err == nil {
		ca, err = x509.ParseCertificate(der)
	}
	if err != nil {
		return nil, err
	}
	a := &Authority{
		PEM:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		leaves: map[string]*tls.Config{},
	}
	for _, host := range hosts {
		leaf := LeafTemplate(host, from, until)
		der, err := x509.CreateCertificate(rand.Reader, leaf, ca, key.Public(), caKey)
		if err != nil {
			return nil, err
		}
		a.leaves[host] = &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
			MinVersion:   tls.VersionTLS12,
			NextProtos:   []string{"http/1.1"},
		}
	}
	return a, nil
}

func address(host string) net.IP {
	ip := net.ParseIP(strings.Trim(host, "[]"))
	if short := ip.To4(); short != nil {
		return short
	}
	return ip
}

// constrain makes a CA worthless for every name and address but the hosts.
func constrain(ca *x509.Certificate, hosts []string) {
	ca.PermittedDNSDomainsCritical = true
	for _, host := range hosts {
		if ip := address(host); ip != nil {
			only := &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))}
			ca.PermittedIPRanges = append(ca.PermittedIPRanges, only)
			continue
		}
		// A permitted name brings the names under it along.
		ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, host)
		if !slices.ContainsFunc(hosts, func(other string) bool { return strings.HasSuffix(other, "."+host) }) {
			ca.ExcludedDNSDomains = append(ca.ExcludedDNSDomains, "."+host)
		}
	}
	// A kind of name that has no constraint would be free.
	if ca.PermittedDNSDomains == nil {
		ca.PermittedDNSDomains = []string{"invalid"}
	}
	if ca.PermittedIPRanges == nil {
		ca.ExcludedIPRanges = []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)},
			{IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)},
		}
	}
}

// Config returns how to end TLS for a host, or nil if the Authority has not vouched for it.
func (a *Authority) Config(host string) *tls.Config { return a.leaves[host] }
