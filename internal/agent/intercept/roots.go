package intercept

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/credbroker/credbroker/internal/text/pemfile"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// SystemBundles are where Linux distributions, the BSDs and macOS keep their CAs.
var SystemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem", "/usr/local/etc/ssl/cert.pem",
}

const (
	systemDirectories = "/etc/ssl/certs:/etc/pki/tls/certs"
	maxBundle         = 16 << 20
)

var errNoRoots = errors.New("the system's CAs were not found, and the controller needs them beside the agent's; " +
	"install them, or set SSL_CERT_FILE")

// SystemBundle returns the file that SSL_CERT_FILE names, or else the system's.
func SystemBundle() ([]byte, error) {
	if path := os.Getenv("SSL_CERT_FILE"); path != "" {
		return textfile.Read(path, maxBundle)
	}
	for _, path := range SystemBundles {
		if roots, err := textfile.Read(path, maxBundle); err == nil {
			return roots, nil
		}
	}
	return nil, errNoRoots
}

// ownRoots returns, in DER, the CAs that a Go program would trust here and those in the extra files.
// The controller trusted these before it had an agent, so both of them must go on trusting them.
func ownRoots(extraFiles []string) ([][]byte, error) {
	bundle, err := SystemBundle()
	if err != nil && !errors.Is(err, errNoRoots) {
		return nil, err
	}
	var roots [][]byte
	seen := map[string]bool{}
	add := func(text []byte) {
		for _, der := range pemfile.DER(text) {
			if !seen[string(der)] {
				seen[string(der)] = true
				roots = append(roots, der)
			}
		}
	}
	add(bundle)
	for _, path := range filesIn(cmp.Or(os.Getenv("SSL_CERT_DIR"), systemDirectories)) {
		text, _ := textfile.Read(path, maxBundle) // Such a directory also holds other things.
		add(text)
	}
	for _, path := range extraFiles {
		text, err := textfile.Read(path, maxBundle)
		if err != nil {
			return nil, err
		}
		if len(pemfile.DER(text)) == 0 {
			return nil, fmt.Errorf("%s holds no certificate; give a file of CAs in PEM", path)
		}
		add(text)
	}
	if len(roots) == 0 {
		return nil, errNoRoots
	}
	return roots, nil
}

// filesIn lists the entries of the directories in a list such as PATH.
func filesIn(directories string) (paths []string) {
	for _, directory := range filepath.SplitList(directories) {
		entries, _ := os.ReadDir(directory) // Most systems lack some.
		for _, entry := range entries {
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	return paths
}

// bundleOf returns certificates as PEM text, without the one to leave out.
func bundleOf(certificates [][]byte, leaveOut []byte) (text []byte) {
	for _, der := range certificates {
		if !slices.Equal(der, leaveOut) {
			text = append(text, certificatePEM(der)...)
		}
	}
	return text
}

// writeBundle writes the CAs for the controller, and returns those for the agent.
func (s *Service) writeBundle(extraFiles []string) (*x509.CertPool, error) {
	roots, err := ownRoots(extraFiles)
	if err != nil {
		return nil, err
	}
	own := s.authority.certificate.Raw
	others := bundleOf(roots, own)
	// The agent's CA comes first, so that it keeps its place when the others change.
	bundle := slices.Concat(certificatePEM(own), others)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(others)
	return pool, rewrite(filepath.Join(s.dir, BundleFile), func([]byte) []byte { return bundle })
}
