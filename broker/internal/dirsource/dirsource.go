// Package dirsource reads roots from Secrets that are mounted as NAMESPACE/NAME/KEY.
package dirsource

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/textfile"
)

// A Source is the directory that holds the namespaces.
type Source string

// Read returns the keys of a secret-ref.
func (s Source) Read(r ref.Ref, fields []root.Field) (root.Root, error) {
	if s == "" {
		return root.Root{}, errors.New("the broker has nowhere to read Secrets from; start it with --secrets-dir")
	}
	mount := filepath.Join(string(s), r.Namespace, r.Name)
	for {
		dir := generation(mount)
		keys, err := read(dir, fields)
		if generation(mount) == dir { // Otherwise the kubelet may have removed files under us.
			return keys, err
		}
	}
}

// generation returns the directory that the kubelet's ..data link points to, so
// that all keys come from one version of the Secret.
func generation(mount string) string {
	target, err := os.Readlink(filepath.Join(mount, "..data"))
	switch {
	case err != nil:
		return mount
	case filepath.IsAbs(target):
		return target
	default:
		return filepath.Join(mount, target)
	}
}

func read(dir string, fields []root.Field) (root.Root, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return root.Root{}, fmt.Errorf("%w; mount the Secret there", err)
	}
	return root.Assemble(fields, func(f root.Field) (secret.Value, error) {
		var found secret.Value
		var foundIn string
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), ".") || !f.Matches(entry.Name()) {
				continue
			}
			value, err := textfile.ReadKey(filepath.Join(dir, entry.Name()))
			switch {
			case errors.Is(err, textfile.ErrEmpty):
			case err != nil:
				return secret.Value{}, err
			case !found.Empty() && found.Reveal() != value.Reveal():
				return secret.Value{}, fmt.Errorf("the keys %s and %s in %s differ; keep one", foundIn, entry.Name(), dir)
			default:
				found, foundIn = value, entry.Name()
			}
		}
		return found, nil
	}, func(f root.Field) string {
		return fmt.Sprintf("%s needs a key %s that is not empty (case and separators do not matter)", dir, f.Name)
	})
}
