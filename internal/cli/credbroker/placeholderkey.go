package credbroker

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/credbroker/credbroker/internal/cli/wholefile"
)

// keyBesideDatabase returns the file of placeholder keys in an SQLite broker's directory, and makes it if it is missing.
// The key is not in the database, so that a copy of the database gives away no placeholder.
func keyBesideDatabase(dir string, logger *slog.Logger) (string, error) {
	path := filepath.Join(dir, "placeholder.key")
	if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
		return path, nil // The broker reports whatever is wrong with it.
	}
	err := wholefile.Create(path, []byte(rand.Text()+rand.Text()+"\n"), 0o600)
	if errors.Is(err, os.ErrExist) {
		return path, nil // Another process was faster.
	}
	if err != nil {
		return "", fmt.Errorf("making the placeholder key: %w; give --placeholder-key-file", err)
	}
	logger.Info("made a key for placeholders; back it up, since every placeholder depends on it", "file", path)
	return path, nil
}
