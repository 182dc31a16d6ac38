package intercept

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/credbroker/credbroker/internal/agent/tunnel"
	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

const (
	authorityYears = 20
	// Some clients refuse a server's certificate that lasts much over a year.
	leafLife    = 90 * 24 * time.Hour
	leafRenewal = leafLife / 3
	// backdating allows for a clock that is set back.
	backdating = 24 * time.Hour
	maxLeaves  = 512
)

// An authority is the CA that the controller trusts. It has no name constraint, since a controller reads
// its CAs once, and must also trust the agent for a host that is paired later.
type authority struct {
	certificate *x509.Certificate
	key         crypto.PrivateKey
	// leafKey is the key of all leaves. It lasts as long as the process.
	leafKey *ecdsa.PrivateKey
	leaves  limit.Cache[string, leaf]
}

type leaf struct {
	certificate *tls.Certificate
	renewAt     time.Time
}

// loadAuthority takes the operator's CA if the directory has one, and else the agent's own.
func loadAuthority(state stateDir, givenDir string) (*authority, error) {
	pair, err := givenAuthority(givenDir)
	if err != nil {
		return nil, fmt.Errorf("--authority-dir: %w", err)
	}
	if pair == nil {
		pair, err = ownAuthority(state)
	}
	if err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	leafKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	return &authority{
		certificate: pair.Leaf, key: pair.PrivateKey, leafKey: leafKey,
		leaves: otter.Must(&otter.Options[string, leaf]{MaximumSize: maxLeaves}),
	}, nil
}

// givenAuthority returns nil for a directory with no certificate, as the volume of a missing Secret is.
func givenAuthority(dir string) (*tls.Certificate, error) {
	certFile := filepath.Join(dir, "tls.crt")
	if _, err := os.Stat(certFile); dir == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	files, err := pemfile.NewPair(certFile, filepath.Join(dir, "tls.key"))
	if err != nil {
		return nil, err
	}
	pair, _ := files.Get() // NewPair has read a good one.
	if !pair.Leaf.IsCA || time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s has expired, or is no CA's certificate; replace it", certFile)
	}
	return pair, nil
}

// ownAuthority reads the CA from the state directory, or makes one there.
func ownAuthority(state stateDir) (*tls.Certificate, error) {
	text, err := state.readOrMake(authorityFile, newAuthorityPEM)
	if err != nil {
		return nil, err
	}
	const fix = "remove it, and restart the agent and then the controller"
	pair, err := tls.X509KeyPair(text, text)
	if err != nil {
		return nil, fmt.Errorf("%s is damaged; %s", state.path(authorityFile), fix)
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return nil, fmt.Errorf("%s has expired; %s", state.path(authorityFile), fix)
	}
	return &pair, nil
}

// newAuthorityPEM returns a new CA's certificate and key.
func newAuthorityPEM() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := tunnel.CATemplate(time.Now().Add(-backdating), time.Now().AddDate(authorityYears, 0, 0))
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return slices.Concat(certificatePEM(certificate), keyPEM), nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// leafFor returns a certificate for a host name or address. The caller must have checked that it is paired.
func (a *authority) leafFor(host string) (*tls.Certificate, error) {
	now := time.Now().Round(0) // The monotonic clock stands still while a machine sleeps.
	if cached, ok := a.leaves.GetIfPresent(host); ok && now.Before(cached.renewAt) {
		return cached.certificate, nil
	}
	template := tunnel.LeafTemplate(host, now.Add(-backdating), now.Add(leafLife))
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.leafKey.Public(), a.key)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.leafKey}
	a.leaves.Set(host, leaf{certificate, now.Add(leafRenewal)})
	return certificate, nil
}
