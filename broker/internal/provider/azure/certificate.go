package azure

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// maxIterations is far above OpenSSL's 2,048, and takes some tenths of a second.
const maxIterations = 1_000_000

var (
	errCertificateCost = fmt.Errorf("CLIENT_CERTIFICATE is PKCS #12 with over %d iterations; "+
		"export it again with fewer, or use PEM", maxIterations)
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
	} else if isCostly(file) {
		return nil, nil, errCertificateCost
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

// isCostly reports whether DER has a salt that is followed by more than maxIterations, since the library has no limit.
// It cannot see into an encrypted part, where usual programs put only certificates.
func isCostly(der []byte) bool {
	afterSalt := false
	for len(der) > 0 {
		var value asn1.RawValue
		var err error
		der, err = asn1.Unmarshal(der, &value)
		if err != nil {
			return false
		}
		switch {
		case value.IsCompound && isCostly(value.Bytes):
			return true
		case value.Tag == asn1.TagOctetString && !value.IsCompound && isOneValue(value.Bytes) && isCostly(value.Bytes):
			return true
		case value.Tag == asn1.TagInteger && value.Class == asn1.ClassUniversal && afterSalt:
			if new(big.Int).SetBytes(value.Bytes).Cmp(big.NewInt(maxIterations)) > 0 {
				return true
			}
		}
		afterSalt = value.Tag == asn1.TagOctetString
	}
	return false
}

// isOneValue tells nested DER from a salt or a ciphertext.
func isOneValue(der []byte) bool {
	rest, err := asn1.Unmarshal(der, new(asn1.RawValue))
	return err == nil && len(rest) == 0
}
