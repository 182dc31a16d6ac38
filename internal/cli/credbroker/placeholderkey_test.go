package credbroker

import (
	"log/slog"
	"os"
	"testing"
)

func TestKeyBesideDatabaseIsMadeOnceAndPrivate(t *testing.T) {
	keyIn := func(dir string) string {
		t.Helper()
		path, err := keyBesideDatabase(dir, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Fatalf("the key's file is %v, %v", info, err)
		}
		key, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(key)
	}
	dir := t.TempDir()
	first := keyIn(dir)
	if keyIn(dir) != first {
		t.Error("a restart replaced the key")
	}
	if keyIn(t.TempDir()) == first {
		t.Error("two installations have the same key")
	}
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("the directory holds %v", files)
	}
}
