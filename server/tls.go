package server

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// certificate returns a function that gives the last good certificate in two files.
func certificate(opts Options, whose, metric, certFile, keyFile string) (func() *tls.Certificate, error) {
	pair, err := pemfile.NewPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("reading the %s's certificate: %w", whose, err)
	}
	var broken atomic.Bool
	current := func() *tls.Certificate {
		cert, err := pair.Get()
		if was := broken.Swap(err != nil); err != nil && !was {
			opts.Logger.Warn("the "+whose+"'s certificate cannot be read; the last good one stays in use", "error", err)
		}
		return cert
	}
	opts.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: metric + "_certificate_expiry_timestamp_seconds", Help: "When the " + whose + "'s certificate expires.",
	}, func() float64 { return float64(current().Leaf.NotAfter.Unix()) }))
	return current, nil
}

// baseTLSConfig returns the settings that all listeners share.
func baseTLSConfig(current func() *tls.Certificate) *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current(), nil },
	}
}

// apiTLSConfig is for the API, where a caller may log in with a certificate.
func apiTLSConfig(current func() *tls.Certificate) *tls.Config {
	config := baseTLSConfig(current)
	// The handshake proves the key. Each call then checks the chain against
	// the Issuers in force, so a removed CA ends open connections' rights too.
	config.ClientAuth = tls.RequestClientCert
	// A resumed session would show neither side's new certificate.
	config.SessionTicketsDisabled = true
	return config
}
