package azure

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"errors"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/credbroker/credbroker/broker/internal/root"
)

var (
	errCertificateForm = errors.New("CLIENT_CERTIFICATE must be PEM with its key and no password; " +
		"or PKCS #12 with one key, as 'openssl pkcs12 -export' writes it")
	errCertificatePassword = errors.New(
		"CLIENT_CERTIFICATE is PKCS #12, and CLIENT_CERTIFICATE_PASSWORD is missing or does not open it")
	errCertificateKey = errors.New("the key in CLIENT_CERTIFICATE must be RSA, since Azure takes no other")
)

// readCertificate returns the root's certificates and its key. Its errors quote neither library, nor the root.
func readCertificate(r root.Root) (chain []*x509.Certificate, _ *rsa.PrivateKey, err error) {
	var key any
	if file := r.Decoded(certificate); bytes.Contains(file, []byte("-----BEGIN ")) {
		chain, key, err = azidentity.ParseCertificates(file, nil)
	} else { // azidentity reads only the ciphers that OpenSSL wrote before its version 3.
		var leaf *x509.Certificate
		key, leaf, chain, err = pkcs12.DecodeChain(file, r.Get(password).Reveal())
		chain = append([]*x509.Certificate{leaf}, chain...)
	}
	rsaKey, isRSA := key.(*rsa.PrivateKey)
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword), errors.Is(err, pkcs12.ErrDecryption):
		return nil, nil, errCertificatePassword
	case err != nil:
		return nil, nil, errCertificateForm
	case !isRSA:
		return nil, nil, errCertificateKey
	}
	return chain, rsaKey, nil
}
