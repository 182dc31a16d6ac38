package tunnel

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"time"
)

// CATemplate describes a CA of the agent's. Each has a name of its own, and can vouch for no further CA.
func CATemplate(from, until time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"credbroker-agent " + rand.Text()[:8]}},
		NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
}

// LeafTemplate describes the certificate with which the agent answers for one host name or address.
func LeafTemplate(host string, from, until time.Time) *x509.Certificate {
	leaf := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"credbroker-agent"}},
		NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := address(host); ip != nil {
		leaf.IPAddresses = []net.IP{ip}
	} else {
		leaf.DNSNames = []string{host}
	}
	return leaf
}
