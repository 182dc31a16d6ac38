package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// systemBundles are where Linux distributions, the BSDs and macOS keep their CAs.
var systemBundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/cert.pem", "/usr/local/etc/ssl/cert.pem",
}

const maxBundle = 16 << 20

func systemRoots() ([]byte, error) {
	if path := os.Getenv("SSL_CERT_FILE"); path != "" {
		return textfile.Read(path, maxBundle)
	}
	for _, path := range systemBundles {
		if roots, err := textfile.Read(path, maxBundle); err == nil {
			return roots, nil
		}
	}
	return nil, errors.New("the system's CAs were not found, and the controller needs them beside the agent's; install them, or set SSL_CERT_FILE")
}

// startProxy returns the system's CAs and the agent's, or nil if no Credential needs the proxy.
func startProxy(a *agent.Agent) ([]byte, error) {
	ca, err := a.StartProxy()
	if ca == nil {
		return nil, err
	}
	roots, err := systemRoots()
	if err != nil {
		return nil, err
	}
	return slices.Concat(roots, []byte("\n"), ca), nil
}

// shareFiles writes what a sidecar's controller must find at its start. That takes the broker's first answer.
func (s *settings) shareFiles(ctx context.Context, a *agent.Agent, url string) error {
	if s.bundleFile == "" && s.googleKeyFile == "" {
		return nil
	}
	select {
	case <-ctx.Done():
		return nil
	case <-a.Listed():
	}
	write := func(flag, path string, content []byte, err error) error {
		if content == nil {
			return fmt.Errorf("%s: %w", flag, cmp.Or(err, errors.New("no Credential of this caller needs that file; remove the flag")))
		}
		return share(path, content)
	}
	if s.bundleFile != "" {
		bundle, err := startProxy(a)
		if err := write("--ca-bundle-file", s.bundleFile, bundle, err); err != nil {
			return err
		}
	}
	if s.googleKeyFile == "" {
		return nil
	}
	old, err := textfile.Read(s.googleKeyFile, textfile.KeyLimit) // After a restart, the controller still has that key.
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	key, err := a.GoogleKey(ctx, url, old)
	if key != nil && bytes.Equal(key, bytes.TrimSpace(old)) { // It may be on a volume that is read-only.
		return nil
	}
	return write("--google-key-file", s.googleKeyFile, key, err)
}
