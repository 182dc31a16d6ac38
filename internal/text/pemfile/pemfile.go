// Package pemfile reads certificates and keys, and follows their rotation.
package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"sync"

	"github.com/credbroker/credbroker/internal/text/textfile"
)

// Pool parses a bundle of CA certificates. It refuses a bundle that is damaged
// in part, which x509.CertPool would shorten in silence.
func Pool(text []byte) (*x509.CertPool, error) {
	text, err := tidy(text)
	if err != nil {
		return nil, err
	}
	pool, found := x509.NewCertPool(), false
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds a certificate that cannot be read: %w", err)
		}
		pool.AddCert(cert)
		found = true
	}
	if !found {
		return nil, errors.New("holds no certificate; give PEM text that begins with -----BEGIN CERTIFICATE-----")
	}
	return pool, nil
}

// Certificates returns only the certificates of a bundle. It drops the rest, such as a key that was saved with them.
func Certificates(text []byte) (only []byte, err error) {
	if _, err := Pool(text); err != nil {
		return nil, err
	}
	text, _ = tidy(text) // Pool has checked it.
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			only = append(only, pem.EncodeToMemory(block)...)
		}
	}
	return only, nil
}

// DER returns the certificates of a bundle, unparsed. It skips all else, and any block that is damaged.
func DER(text []byte) (certificates [][]byte) {
	for block, rest := pem.Decode(unindent(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	return certificates
}

// ReadPool reads a bundle of CA certificates from a file.
func ReadPool(path string) (*x509.CertPool, error) {
	text, err := textfile.Read(path, textfile.KeyLimit)
	if err != nil {
		return nil, err
	}
	pool, err := Pool(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return pool, nil
}

// A Pair is a certificate and its key, in files that may be replaced at any time.
type Pair struct {
	certFile, keyFile string

	mu        sync.Mutex
	cert, key []byte // the text that current was parsed from
	current   *tls.Certificate
}

// NewPair reads a pair for the first time.
func NewPair(certFile, keyFile string) (*Pair, error) {
	p := &Pair{certFile: certFile, keyFile: keyFile}
	if _, err := p.Get(); err != nil {
		return nil, err
	}
	return p, nil
}

// Get returns the pair that the files hold now. If they hold none, as happens
// in mid-rotation, it returns the last good pair together with the error.
func (p *Pair) Get() (*tls.Certificate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cert, certErr := read(p.certFile)
	key, keyErr := read(p.keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return p.current, err
	}
	if p.current != nil && bytes.Equal(cert, p.cert) && bytes.Equal(key, p.key) {
		return p.current, nil
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return p.current, fmt.Errorf("%s and %s are not a certificate and its key in PEM: %w", p.certFile, p.keyFile, err)
	}
	p.cert, p.key, p.current = cert, key, &pair
	return p.current, nil
}

func read(path string) ([]byte, error) {
	text, err := textfile.Read(path, textfile.KeyLimit)
	if err != nil {
		return nil, err
	}
	text, err = tidy(text)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return text, nil
}

// unindent drops the indentation that pasting adds.
func unindent(text []byte) []byte {
	out := make([]byte, 0, len(text)+1)
	for line := range bytes.Lines(text) {
		out = append(append(out, bytes.TrimSpace(line)...), '\n')
	}
	return out
}

// tidy unindents a text, and checks that every block is whole.
func tidy(text []byte) ([]byte, error) {
	out := unindent(text)
	whole := 0
	for block, rest := pem.Decode(out); block != nil; block, rest = pem.Decode(rest) {
		whole++
	}
	if whole != bytes.Count(out, []byte("-----BEGIN")) {
		return nil, errors.New("holds a PEM block that is damaged or cut short; copy it again")
	}
	return out, nil
}
