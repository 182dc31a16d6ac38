package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestChangeWithTheSameSizeAndTimeIsSeen(t *testing.T) {
	path, built := filepath.Join(t.TempDir(), "c.yaml"), time.Unix(1, 0)
	loader := NewLoader(path)
	for _, text := range []string{sample, strings.ReplaceAll(sample, "acme:mc", "beta:mc")} {
		if err := errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, built, built)); err != nil {
			t.Fatal(err)
		}
		if _, changed := loader.Load(false, &Report{}); !changed {
			t.Error("the change was not seen")
		}
	}
}
