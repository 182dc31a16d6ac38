package client

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestEachCallHasTheTokenFilesLatestToken(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(path, token string, at time.Time) {
		must(os.WriteFile(path, []byte(token), 0o600))
		must(os.Chtimes(path, at, at))
	}
	long, now := time.Now().Add(-time.Hour), time.Now().Add(time.Minute)
	write(path, "one", long)
	file, err := newTokenFile(path)
	must(err)
	for _, step := range []struct {
		what, want string
		do         func()
	}{
		{"nothing", "one", func() {}},
		{"another file, of the same size and time", "two", func() {
			write(path+".new", "two", long)
			must(os.Rename(path+".new", path))
		}},
		{"a write", "six", func() { write(path, "six", now) }},
		{"a write in the same tick", "ten", func() { write(path, "ten", now) }},
		{"half a write", "ten", func() { write(path, "", now) }},
		{"a removal", "ten", func() { must(os.Remove(path)) }},
	} {
		step.do()
		got, err := file.GetRequestMetadata(t.Context())
		if err != nil || got["authorization"] != "Bearer "+step.want {
			t.Errorf("after %s: got %v and %v, want %s", step.what, got, err, step.want)
		}
	}
}
