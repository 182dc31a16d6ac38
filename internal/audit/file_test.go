package audit

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFileAfterACrashAndARotation(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "audit.log")
	must(os.WriteFile(path, []byte(`{"torn`), 0o600))
	file, err := OpenFile(path)
	must(err)
	defer file.Close()
	log := New(file, slog.New(slog.DiscardHandler))
	defer log.Close()

	must(log.Write(Entry{Action: "first", Caller: "a\nb\u202e"}))
	must(os.Rename(path, path+".1"))
	must(file.Reopen())
	must(log.Write(Entry{Action: "second"}))

	old, err := os.ReadFile(path + ".1")
	must(err)
	current, err := os.ReadFile(path)
	must(err)
	if lines := strings.Split(string(old), "\n"); len(lines) != 3 || lines[0] != `{"torn` || !strings.Contains(lines[1], `"a\\nb\\u202e"`) {
		t.Errorf("the old file: %q", old)
	}
	if strings.Count(string(current), "\n") != 1 || !strings.Contains(string(current), "second") {
		t.Errorf("the new file: %q", current)
	}
}
