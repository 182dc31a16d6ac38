package agent

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/textfile"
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

// awaitProxy is startProxy for a sidecar, whose controller must not start before the file is there.
func awaitProxy(ctx context.Context, a *agent.Agent, path string) error {
	select {
	case <-ctx.Done():
		return nil
	case <-a.Listed():
	}
	bundle, err := startProxy(a)
	if bundle == nil {
		return cmp.Or(err, errors.New("no Credential of this caller needs the proxy; remove the flag, and the controller's HTTPS_PROXY"))
	}
	return share(path, bundle)
}
