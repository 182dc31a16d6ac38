package scan

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/credbroker/credbroker/internal/cli/wholefile"
)

// Fix is Read for a file that it then changes: it moves each secret that it can into a
// new file of Secrets, and leaves a reference. After any error the file is as it was.
func Fix(path string) ([]Finding, error) {
	f, err := os.Open(path) //nolint:gosec // Paths come from the operator.
	if err != nil {
		return nil, InputError{err}
	}
	s, err := read(path, f)
	_ = f.Close() // Windows cannot replace an open file.
	if err != nil {
		s.settle("", "the file could not be examined in full")
		return s.findings, err
	}
	p := newPlan(s)
	if len(p.moves) == 0 {
		return s.findings, nil
	}
	fixed, ok := rewrite(s, p.moves)
	if !ok {
		s.settle("", "an edit in place would change more than this field; move it by hand")
		return s.findings, nil
	}
	secretsPath, err := commit(s, p, fixed)
	if err != nil {
		s.settle("", "the file could not be replaced")
		return s.findings, fmt.Errorf("%s is unchanged: %w", path, err)
	}
	s.settle(secretsPath, "")
	return s.findings, nil
}

// settle records the outcome in each finding that does not already say why it was not moved.
func (s *scanner) settle(movedTo, notMoved string) {
	for i := range s.findings {
		if f := &s.findings[i]; f.NotMoved == "" {
			f.MovedTo, f.NotMoved = movedTo, notMoved
		}
	}
}

// commit makes the Secrets durable before the manifest loses them, and returns their path.
func commit(s *scanner, p *plan, fixed []byte) (string, error) {
	path, err := filepath.EvalSymlinks(s.name)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", errors.New("it is no regular file; save it as one")
	}
	secrets, err := p.secretsFile()
	if err != nil {
		return "", err
	}
	secretsPath, err := reserve(strings.TrimSuffix(s.name, filepath.Ext(s.name)))
	if err != nil {
		return "", err
	}
	written := wholefile.Replace(secretsPath, secrets, 0o600)
	if err := errors.Join(written, syncDirectory(filepath.Dir(secretsPath))); err != nil {
		return "", errors.Join(err, os.Remove(secretsPath))
	}
	// If a crash undoes the rename, the manifest is the old one, which is safe.
	if err := replaceIfUnchanged(path, s.raw, fixed, info.Mode().Perm()); err != nil {
		return "", fmt.Errorf("%w; %s has a copy of its secrets", err, secretsPath)
	}
	return secretsPath, nil
}

func replaceIfUnchanged(path string, old, content []byte, mode fs.FileMode) error {
	current, err := os.ReadFile(path) //nolint:gosec // See Fix.
	if err != nil {
		return err
	}
	if !bytes.Equal(current, old) {
		return errors.New("something else wrote to it meanwhile; run this again")
	}
	return wholefile.Replace(path, content, mode)
}

// reserve creates an empty file for Secrets, under the first name that nothing has.
func reserve(stem string) (string, error) {
	path := stem + ".secrets.yaml"
	for n := 2; ; n++ {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // See Fix.
		if err == nil {
			return path, f.Close()
		}
		if !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		path = fmt.Sprintf("%s.secrets-%d.yaml", stem, n)
	}
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" { // Windows cannot sync a directory.
		return nil
	}
	directory, err := os.Open(path) //nolint:gosec // See Fix.
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}
