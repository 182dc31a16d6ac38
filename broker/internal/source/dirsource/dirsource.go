// Package dirsource reads roots from Secrets that are mounted as NAMESPACE/NAME/KEY.
package dirsource

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// A Source is the directory that holds the namespaces.
type Source string

var errNowhere = errors.New("the broker has nowhere to read Secrets from; start it with --secrets-dir or --kubeconfig")

// ReadKey returns one key byte for byte. A mounted Secret has no type.
func (s Source) ReadKey(_ context.Context, from ref.Ref, key string) (value secret.Value, kind string, err error) {
	if s == "" {
		return secret.Value{}, "", errNowhere
	}
	content, err := readFile(filepath.Join(string(s), from.Namespace, from.Name, key))
	return secret.New(string(content)), "", err
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // It lies under the operator's directory.
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, textfile.KeyLimit+1))
	if len(content) > textfile.KeyLimit {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, textfile.KeyLimit>>20)
	}
	return content, err
}

// Read returns the keys of a secret-ref.
func (s Source) Read(_ context.Context, doc *config.Credential, fields []root.Field) (root.Root, error) {
	if s == "" {
		return root.Root{}, errNowhere
	}
	mount := filepath.Join(string(s), doc.Source.Namespace, doc.Source.Name)
	for {
		dir := generation(mount)
		keys, err := read(doc, dir, fields)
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

func read(doc *config.Credential, dir string, fields []root.Field) (root.Root, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return root.Root{}, fmt.Errorf("%w; mount the Secret there", err)
	}
	var keys []string
	for _, entry := range entries {
		keys = append(keys, entry.Name())
	}
	var changedAt time.Time
	found, err := root.FromSecret(doc, dir, keys, fields, func(key string) ([]byte, error) {
		path := filepath.Join(dir, key)
		if info, err := os.Stat(path); err == nil && info.ModTime().After(changedAt) {
			changedAt = info.ModTime()
		}
		return readFile(path)
	})
	found.ChangedAt = changedAt
	return found, err
}
