// Package throwaway makes a CA and a token issuer for tests and 'credbroker dev'.
// Their keys exist only in memory. Its functions panic where only a broken
// random source or a programmer's mistake could fail.
package throwaway

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

// Life is how long certificates last.
const Life = 30 * 24 * time.Hour

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKey() *ecdsa.PrivateKey { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// A CA signs certificates.
type CA struct {
	// PEM is the CA's own certificate.
	PEM  []byte
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA returns a new CA.
func NewCA() *CA {
	ca := &CA{key: newKey(), cert: template("credbroker throwaway CA")}
	ca.cert.IsCA = true
	ca.cert.BasicConstraintsValid = true
	ca.cert.KeyUsage = x509.KeyUsageCertSign
	der := must(x509.CreateCertificate(rand.Reader, ca.cert, ca.cert, ca.key.Public(), ca.key))
	ca.cert = must(x509.ParseCertificate(der))
	ca.PEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	return ca
}

func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(Life),
	}
}

// Issue returns a certificate and its key in PEM. Each name is an address, a URI or a DNS name.
func (ca *CA) Issue(usage x509.ExtKeyUsage, names ...string) (cert, key []byte) {
	private := newKey()
	leaf := template("credbroker throwaway")
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{usage}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else if strings.Contains(name, "://") {
			leaf.URIs = append(leaf.URIs, must(url.Parse(name)))
		} else {
			leaf.DNSNames = append(leaf.DNSNames, name)
		}
	}
	der := must(x509.CreateCertificate(rand.Reader, leaf, ca.cert, private.Public(), ca.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
}

// An Issuer signs tokens for the audience "credbroker".
type Issuer struct {
	URL, KeyID string
	key        *ecdsa.PrivateKey
}

// NewIssuer returns an Issuer with a new key.
func NewIssuer(url string) *Issuer { return &Issuer{URL: url, KeyID: rand.Text(), key: newKey()} }

// JWKS returns the key set of some issuers.
func JWKS(issuers ...*Issuer) []byte {
	var set jwkset.JWKSMarshal
	for _, i := range issuers {
		options := jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{KID: i.KeyID}}
		jwk := must(jwkset.NewJWKFromKey(i.key.Public(), options))
		set.Keys = append(set.Keys, jwk.Marshal())
	}
	return must(json.Marshal(set))
}

// Claims returns the claims of a good token.
func (i *Issuer) Claims(subject string, life time.Duration) jwt.MapClaims {
	return jwt.MapClaims{
		"iss": i.URL, "aud": "credbroker", "sub": subject,
		"exp": time.Now().Add(life).Unix(), "jti": rand.Text(),
	}
}

// Sign returns a token with any claims.
func (i *Issuer) Sign(claims jwt.MapClaims) string {
	token := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	token.Header["kid"] = i.KeyID
	return must(token.SignedString(i.key))
}

// Token returns a good token.
func (i *Issuer) Token(subject string, life time.Duration) string {
	return i.Sign(i.Claims(subject, life))
}
