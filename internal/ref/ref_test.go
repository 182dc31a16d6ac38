package ref_test

import (
	"path/filepath"
	"testing"

	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A reference reads back as itself, is safe to print, and names no file outside the Secrets' directory.
func FuzzParse(f *testing.F) {
	for _, text := range []string{"acme", " env:MACHINE_ACME\n", "secret:a/b", "secret:../b", "secret:a/b/c", "arn:aws:iam::111122223333:role/a/b", "env:A\x1b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ref.Parse(text)
		if err != nil {
			return
		}
		path := r.Namespace + "/" + r.Name
		if again, err := ref.Parse(r.String()); err != nil || again != r || !printable.Is(r.String()) || r.Kind == ref.Secret && (!filepath.IsLocal(path) || filepath.Clean(path) != path) {
			t.Errorf("%q is read as %#v, and then as %#v (%v)", text, r, again, err)
		}
	})
}
