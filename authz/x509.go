package authz

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

type certIssuer struct {
	name  string
	roots *x509.CertPool
}

func newCertIssuer(doc *config.Issuer, report *config.Report) certIssuer {
	roots := issuerCA(doc, "spec.x509", *doc.Spec.X509, report)
	if roots == nil {
		roots = x509.NewCertPool() // A nil pool would trust every public CA.
	}
	return certIssuer{doc.Name, roots}
}

// issuerCA returns nil if the Issuer names no CA, or one that cannot be read.
func issuerCA(doc *config.Issuer, field string, trust config.Trust, report *config.Report) *x509.CertPool {
	if trust == (config.Trust{}) {
		return nil
	}
	pool, err := pemfile.Pool(doc.CA)
	if err != nil && trust.CAFile != "" {
		report.Errorf(doc.Origin, field+".caFile", "%s %v", trust.CAFile, err)
	} else if err != nil {
		report.Errorf(doc.Origin, field+".caBundle", "%v", err)
	}
	return pool
}

func (p *Policy) verifyCertificates(chain []*x509.Certificate) (Caller, error) {
	if len(p.certIssuers) == 0 {
		return Caller{}, loginFailed.Because("a client certificate, and no x509 Issuer")
	}
	subject, err := certSubject(chain[0])
	if err != nil {
		return Caller{}, loginFailed.Because("%v", err)
	}
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	return soleIssuer(p.certIssuers, func(i certIssuer) (Caller, error) {
		verified, err := chain[0].Verify(x509.VerifyOptions{
			Roots: i.roots, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		})
		if err != nil {
			return Caller{}, fmt.Errorf("at Issuer %s: %w", i.name, err)
		}
		caller := Caller{issuer: i.name, subject: subject, expires: chain[0].NotAfter}
		for _, cert := range verified[0] {
			if cert.NotAfter.Before(caller.expires) {
				caller.expires = cert.NotAfter
			}
		}
		return caller, nil
	})
}

func certSubject(leaf *x509.Certificate) (string, error) {
	switch {
	case len(leaf.URIs) == 1:
		return leaf.URIs[0].String(), nil
	case len(leaf.URIs) == 0 && len(leaf.DNSNames) > 0:
		return strings.ToLower(leaf.DNSNames[0]), nil
	default:
		return "", errors.New(
			"the client certificate needs one URI name, or else a DNS name; its common name does not count")
	}
}
