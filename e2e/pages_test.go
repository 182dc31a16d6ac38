//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// maxPageWords is the length at which a page should be split by topic.
const maxPageWords = 2000

// TestDocsPagesAreShort counts words as 'wc -w' does, with code blocks and tables.
func TestDocsPagesAreShort(t *testing.T) {
	for _, p := range allPages(t) {
		text, err := os.ReadFile(filepath.Join("..", p.path))
		if err != nil {
			t.Fatal(err)
		}
		words := len(strings.Fields(string(text)))
		if words > maxPageWords {
			t.Errorf("%s has %d words, and a page may have %d: split it by topic", p.path, words, maxPageWords)
		}
	}
}

func TestDocsPagesAreListed(t *testing.T) {
	readme := readPage(t, "README.md")
	for _, p := range allPages(t) {
		if p.path != readme.path && !strings.Contains(readme.prose, "]("+p.path+")") {
			t.Errorf("README.md does not link to %s", p.path)
		}
	}
}
