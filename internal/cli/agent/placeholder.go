package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/cli/wholefile"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

const (
	placeholderVariable = "CREDBROKER_PLACEHOLDER"
	minPlaceholder      = 16
)

func newPlaceholder() secret.Value { return secret.New("placeholder-" + rand.Text()) }

// keyForm has no "v", which clients would take for the start of a version. A pod's uid fits.
var keyForm = regexp.MustCompile(`^([0-9a-f-]{16,128})?$`)

func podKey() (secret.Value, error) {
	key := strings.TrimSpace(os.Getenv("CREDBROKER_POD_KEY"))
	if !keyForm.MatchString(key) {
		return secret.Value{}, errors.New("CREDBROKER_POD_KEY must be 16 to 128 of 0-9, a-f and -; " +
			"use the pod's uid, or 'openssl rand -hex 16'")
	}
	return secret.New(key), nil
}

// placeholder returns the one that the operator gave, or else a new one if the
// controller has a way to learn it.
func placeholder(path string, hasCommand bool) (secret.Value, error) {
	value, err := findPlaceholder(path, hasCommand)
	if err == nil && len(value.Reveal()) < minPlaceholder {
		err = fmt.Errorf("the placeholder has under %d characters; make one with 'openssl rand -hex 32'", minPlaceholder)
	}
	return value, err
}

func findPlaceholder(path string, hasCommand bool) (secret.Value, error) {
	text := os.Getenv(placeholderVariable)
	switch {
	case text != "" && path != "":
		return secret.Value{}, fmt.Errorf("both --placeholder-file and %s are set; keep one", placeholderVariable)
	case text != "":
		value, err := textfile.Key(text)
		if err != nil {
			return value, fmt.Errorf("%s %w", placeholderVariable, err)
		}
		return value, nil
	case path != "":
		value, err := textfile.ReadKey(path)
		if errors.Is(err, fs.ErrNotExist) {
			value = newPlaceholder()
			err = writeShared(path, []byte(value.Reveal())) // With no last newline, which SDKs would send.
		}
		return value, err
	case hasCommand:
		return newPlaceholder(), nil
	default:
		return secret.Value{}, fmt.Errorf("give --placeholder-file or %s, which the controller shares; "+
			"or give a command to run, after --", placeholderVariable)
	}
}

// writeShared writes a whole file or none. Containers of one pod have different users,
// so its directory is the guard.
func writeShared(path string, text []byte) error {
	if err := wholefile.Replace(path, text, 0o644); err != nil {
		return fmt.Errorf("making %s: %w; create or mount %s, writable", filepath.Base(path), err, filepath.Dir(path))
	}
	return nil
}
