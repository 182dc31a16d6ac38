//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	markdownLink    = regexp.MustCompile(`(?m)\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)`)
	markdownCode    = regexp.MustCompile("`[^`\n]*`")
	markdownHeading = regexp.MustCompile(`(?m)^#+ +(.*\S)`)
	notInAnchors    = regexp.MustCompile(`\]\([^)]*\)|[^\pL\pN _-]`)
)

func TestDocsLinks(t *testing.T) {
	links := 0
	for _, p := range allPages(t) {
		for _, match := range markdownLink.FindAllStringSubmatch(markdownCode.ReplaceAllString(p.prose, ""), -1) {
			link := match[1] + match[2]
			if strings.Contains(link, "://") {
				continue
			}
			links++
			file, anchor, _ := strings.Cut(link, "#")
			target := p.path
			if file != "" {
				target = filepath.Join(filepath.Dir(p.path), file)
			}
			if _, err := os.Stat(filepath.Join("..", target)); err != nil || !filepath.IsLocal(target) {
				t.Errorf("%s: %s leads to no file of the repository", p.path, link)
			} else if anchor != "" && !readPage(t, target).anchors()[anchor] {
				t.Errorf("%s: %s leads to no heading", p.path, link)
			}
		}
	}
	if t.Logf("%d links", links); links < 50 {
		t.Error("too few links were found")
	}
}

// anchors names the headings as GitHub does.
func (p *page) anchors() map[string]bool {
	anchors := map[string]bool{}
	for _, match := range markdownHeading.FindAllStringSubmatch(p.prose, -1) {
		base := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		name := base
		for n := 1; anchors[name]; n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		anchors[name] = true
	}
	return anchors
}
