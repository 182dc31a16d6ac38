package azure

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"

	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/credbroker/credbroker/broker/internal/root"
)

// maxIterations is far above OpenSSL's 2,048, and takes some tenths of a second.
const maxIterations = 1_000_000

var (
	errCertificateCost = fmt.Errorf("CLIENT_CERTIFICATE is PKCS #12 with over %d iterations, or takes over %s to open; "+
		"export it again with fewer, or use PEM", maxIterations, maxOpenTime)
	errCertificateForm = errors.New("CLIENT_CERTIFICATE must be PEM with its key and no password; " +
		"or PKCS #12 with one key, as 'openssl pkcs12 -export' writes it")
	errCertificatePassword = errors.New(
		"CLIENT_CERTIFICATE is PKCS #12, and CLIENT_CERTIFICATE_PASSWORD is missing or does not open it")
	errCertificateKey = errors.New("the key in CLIENT_CERTIFICATE must be RSA, since Azure takes no other")
)

// readCertificate returns the root's certificates and its key. Its errors quote neither library, nor the root.
func (o *opener) readCertificate(r root.Root) (_ []*x509.Certificate, _ *rsa.PrivateKey, err error) {
	file := r.Decoded(certificate)
	if block, _ := pem.Decode(file); block == nil { // azidentity would take it for PKCS #12 too.
		file, err = o.open(lockedFile{file, r.Get(password).Reveal()})
		if err != nil {
			return nil, nil, err
		}
	}
	chain, key, err := azidentity.ParseCertificates(file, nil)
	rsaKey, isRSA := key.(*rsa.PrivateKey)
	switch {
	case err != nil:
		return nil, nil, errCertificateForm
	case !isRSA:
		return nil, nil, errCertificateKey
	}
	return chain, rsaKey, nil
}

// isCostly reports whether DER has a salt that is followed by more than maxIterations, since the library has no limit.
// It cannot see into an encrypted part, so maxOpenTime is what bounds a crafted file.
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
