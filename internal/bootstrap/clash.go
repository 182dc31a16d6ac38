package bootstrap

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

var (
	pathKey = regexp.MustCompile(`\bpath"?:[ \t]+["']?([^\s"',}]+)`)
	// blockStart ends its group where the key begins.
	blockStart = regexp.MustCompile(`^([ -]*)\S+:[ \t]+(?:!\S+ +)?[|>][\d+-]*\s*(?:#.*\s*)?$`)
)

func checkClashes(text []byte, files []File) error {
	if len(files) == 0 {
		return nil
	}
	isTaken := func(path string) bool {
		return slices.ContainsFunc(files, func(f File) bool { return f.Path == path })
	}
	parts, err := partsOf(text)
	for _, p := range parts {
		if writesTo(p.body, maxNodes/len(parts), isTaken) {
			return errClash
		}
	}
	return err
}

// writesTo looks at the paths in a part's write_files, and at none that a file's content mentions.
func writesTo(body []byte, nodes int, isTaken func(path string) bool) bool {
	if !bytes.Contains(body, []byte("write_files")) {
		return false
	}
	root, err := cloudConfig(body, nodes)
	if err != nil {
		return templateWritesTo(body, isTaken)
	}
	for _, top := range yamltree.Pairs(root) {
		if top.Key.Value != "write_files" {
			continue
		}
		for _, file := range top.Value.Content {
			for _, field := range yamltree.Pairs(file) {
				if field.Key.Value == "path" && isTaken(field.Value.Value) {
					return true
				}
			}
		}
	}
	return false
}

// templateWritesTo goes by the text, since a template need not be YAML yet.
func templateWritesTo(body []byte, isTaken func(path string) bool) bool {
	blockKey := -1 // the column of the key whose block of text this is
	for line := range bytes.Lines(body) {
		text := bytes.TrimLeft(line, " ")
		if blockKey >= 0 && (len(line)-len(text) > blockKey || len(bytes.TrimSpace(text)) == 0 || bytes.HasPrefix(text, []byte("{%"))) {
			continue
		}
		blockKey = -1
		if start := blockStart.FindSubmatch(line); start != nil {
			blockKey = len(start[1])
		}
		for found := pathKey.FindSubmatchIndex(line); found != nil; found = pathKey.FindSubmatchIndex(line) {
			if isTaken(string(line[found[2]:found[3]])) {
				return true
			}
			line = line[found[1]:]
		}
	}
	return false
}
