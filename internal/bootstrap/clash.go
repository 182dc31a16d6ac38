package bootstrap

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/credbroker/credbroker/internal/yamltree"
)

var (
	pathKey = regexp.MustCompile(`\bpath"?:[ \t]+["']?([^\s"',}]+)`)
	// blockStart ends its group where the key begins.
	blockStart = regexp.MustCompile(`^([ -]*)\S+:[ \t]+(?:!\S+ +)?[|>][\d+-]*\s*(?:#.*\s*)?$`)
)

func checkClashes(text []byte, files []File) error {
	parts, err := partsOf(text)
	for _, p := range parts {
		own := writtenPaths(p.body)
		if slices.ContainsFunc(files, func(f File) bool { return slices.Contains(own, f.Path) }) {
			return errClash
		}
	}
	return err
}

// writtenPaths returns those in a part's write_files, and none that a file's content mentions.
func writtenPaths(body []byte) (paths []string) {
	if !bytes.Contains(body, []byte("write_files")) {
		return nil
	}
	root, err := cloudConfig(body)
	if err != nil {
		return pathsInTemplate(body)
	}
	for _, top := range yamltree.Pairs(root) {
		if top.Key.Value != "write_files" {
			continue
		}
		for _, file := range top.Value.Content {
			for _, field := range yamltree.Pairs(file) {
				if field.Key.Value == "path" {
					paths = append(paths, field.Value.Value)
				}
			}
		}
	}
	return paths
}

// pathsInTemplate goes by the text, since a template need not be YAML yet.
func pathsInTemplate(body []byte) (paths []string) {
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
		for _, found := range pathKey.FindAllSubmatch(line, -1) {
			paths = append(paths, string(found[1]))
		}
	}
	return paths
}
