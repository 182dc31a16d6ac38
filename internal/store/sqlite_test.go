package store_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/store"
	"github.com/credbroker/credbroker/internal/store/sqlite"
)

// fileName is where every release so far has kept the database.
const fileName = "credbroker.db"

var sqliteBackend = backend{"SQLite", "*.db", func(testing.TB) func(testing.TB, string) database {
	return func(tb testing.TB, fixture string) database {
		dir := filepath.Join(tb.TempDir(), "a dir?#%41")
		if fixture != "" {
			content, err := os.ReadFile(fixture)
			must(tb, err)
			must(tb, os.Mkdir(dir, 0o700))
			must(tb, os.WriteFile(filepath.Join(dir, fileName), content, 0o600))
		}
		return func() (*store.Store, error) { return sqlite.Open(tb.Context(), dir) }
	}
}}

func TestCorruptFileIsLeftAlone(t *testing.T) {
	whole, err := os.ReadFile("testdata/schema-1.db")
	must(t, err)
	for name, content := range map[string][]byte{
		"not a database": bytes.Repeat([]byte("text\n"), 1000),
		"one byte":       []byte("x"),
		"cut short":      whole[:len(whole)/2],
		"overwritten":    append(bytes.Clone(whole[:len(whole)-8192]), bytes.Repeat([]byte{0xaa}, 8192)...),
	} {
		path := filepath.Join(t.TempDir(), fileName)
		must(t, os.WriteFile(path, content, 0o600))
		_, err := sqlite.Open(t.Context(), filepath.Dir(path))
		if after, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), "is corrupt, and was left as it is") || !bytes.Equal(after, content) {
			t.Errorf("%s: %v; unchanged: %v", name, err, bytes.Equal(after, content))
		}
	}
}

func TestLockedFile(t *testing.T) {
	t.Parallel() // It waits for the lock.
	dir := t.TempDir()
	db := database(func() (*store.Store, error) { return sqlite.Open(t.Context(), dir) })
	tx, err := db.open(t).Writer().BeginTx(t.Context(), nil)
	must(t, err)
	if _, err := db(); !strings.Contains(fmt.Sprint(err), "is locked by another program") {
		t.Errorf("got %v", err)
	}
	must(t, tx.Rollback())
	if info, err := os.Stat(filepath.Join(dir, fileName)); err != nil || info.Mode().Perm() != 0o600 {
		t.Error(info.Mode(), err)
	}
}
