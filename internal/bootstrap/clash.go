package bootstrap

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

var (
	pathKey = regexp.MustCompile(`\bpath"?:[ \t]+["']?([^\s"',}]+)`)
	// blockStart matches a key whose value is a block of text. Its group is the indentation before the key.
	blockStart = regexp.MustCompile(`^([ -]*)\S+:[ \t]+(?:!\S+ +)?[|>][\d+-]*\s*(?:#.*\s*)?$`)
)

func hasPath(files []File, path string) bool {
	return slices.ContainsFunc(files, func(f File) bool { return f.Path == path })
}

// checkClashes refuses cloud-init data that itself writes to the path of one of the files.
func checkClashes(text []byte, files []File) error {
	if len(files) == 0 {
		return nil
	}
	isTaken := func(path string) bool { return hasPath(files, path) }
	parts, err := partsOf(text)
	for _, p := range parts {
		if writesTo(p.body, maxNodes/len(parts), isTaken) {
			return errClash
		}
	}
	return err
}

// writesTo reports whether a part's write_files has a path that is taken. Paths in a file's content do not count.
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

// templateWritesTo is writesTo for a template. It searches the text, since a template need not be valid YAML.
func templateWritesTo(body []byte, isTaken func(path string) bool) bool {
	blockKey := -1 // Inside a block of text, this is the column of the block's key.
	for line := range bytes.Lines(body) {
		text := bytes.TrimLeft(line, " ")
		indent := len(line) - len(text)
		if blockKey >= 0 && (indent > blockKey || len(bytes.TrimSpace(text)) == 0 || bytes.HasPrefix(text, []byte("{%"))) {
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
