package dirsource

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
)

// List returns the Secrets of a namespace that Follow would report now, in order of name.
func (s Source) List(namespace string) ([]config.SecretMeta, error) {
	if _, err := os.Stat(string(s)); err != nil {
		return nil, err
	}
	everything := func(secret config.SecretMeta) (config.SecretMeta, bool) { return secret, true }
	p := poller{dir: filepath.Join(string(s), namespace), to: source.Subscriber{Namespace: namespace, Select: everything}}
	found, err := p.scan()
	var secrets []config.SecretMeta
	for _, name := range slices.Sorted(maps.Keys(found)) {
		secrets = append(secrets, found[name].SecretMeta)
	}
	return secrets, err
}
