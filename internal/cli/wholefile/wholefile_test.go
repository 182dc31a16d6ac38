package wholefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyReplaceChangesAFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "key")
	want := func(content string, mode fs.FileMode) {
		t.Helper()
		got, readErr := os.ReadFile(path)
		info, statErr := os.Stat(path)
		entries, listErr := os.ReadDir(dir)
		if err := errors.Join(readErr, statErr, listErr); err != nil {
			t.Fatal(err)
		}
		if string(got) != content || info.Mode() != mode || len(entries) != 1 {
			t.Errorf("got %q with the mode %v among %v, want only %q with %v", got, info.Mode(), entries, content, mode)
		}
	}

	if err := Create(path, []byte("first"), 0o600); err != nil {
		t.Fatal(err)
	}
	want("first", 0o600)
	if err := Create(path, []byte("second"), 0o644); !errors.Is(err, fs.ErrExist) {
		t.Errorf("creating it again gave %v", err)
	}
	want("first", 0o600)
	if err := Replace(path, []byte("third"), 0o644); err != nil {
		t.Fatal(err)
	}
	want("third", 0o644)
}
