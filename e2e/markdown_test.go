//go:build e2e

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A page is a Markdown file, split into its fenced blocks and the rest.
type page struct {
	path, prose string
	blocks      []*codeBlock
}

type codeBlock struct {
	language, text string
	line           int
	used           bool
}

// readPage takes a path from the repository's root.
func readPage(t *testing.T, path string) *page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", path))
	if err != nil {
		t.Fatal(err)
	}
	p := &page{path: path}
	var open *codeBlock
	for i, line := range strings.Split(string(text), "\n") {
		language, fence := strings.CutPrefix(strings.TrimSpace(line), "```")
		switch {
		case fence && open == nil:
			open = &codeBlock{language: language, line: i + 1}
		case fence:
			p.blocks, open = append(p.blocks, open), nil
		case open != nil:
			open.text += line + "\n"
		default:
			p.prose += line + "\n"
		}
	}
	if open != nil {
		t.Fatalf("%s:%d: the block never ends", path, open.line)
	}
	return p
}

// allPages returns the pages at the root and under docs/.
func allPages(t *testing.T) (pages []*page) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(".."), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && !strings.HasPrefix(path+"/", "docs/"):
			return fs.SkipDir
		case filepath.Ext(path) == ".md":
			pages = append(pages, readPage(t, path))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// take returns the first unused block that holds a phrase, with each pair of old
// and new text replaced. Each old text must be there.
func (p *page) take(t *testing.T, phrase string, oldNew ...string) string {
	t.Helper()
	for _, b := range p.blocks {
		if b.used || !strings.Contains(b.text, phrase) {
			continue
		}
		b.used = true
		for i := 0; i < len(oldNew); i += 2 {
			if !strings.Contains(b.text, oldNew[i]) {
				t.Fatalf("%s:%d no longer has %q, which the test replaces", p.path, b.line, oldNew[i])
			}
		}
		return strings.NewReplacer(oldNew...).Replace(b.text)
	}
	t.Fatalf("%s has no block with %q", p.path, phrase)
	return ""
}

// checkAllRun fails for each block that may hold commands, and was not taken.
func (p *page) checkAllRun(t *testing.T) {
	t.Helper()
	for _, b := range p.blocks {
		switch b.language {
		case "yaml", "json", "go", "text":
		default:
			if !b.used {
				t.Errorf("%s:%d: no test runs this block:\n%s", p.path, b.line, b.text)
			}
		}
	}
}
