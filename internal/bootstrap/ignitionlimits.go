package bootstrap

import (
	"bytes"
	"encoding/json"
	"strings"
)

// These limits bound the time that Ignition's validator takes. It compares the items of many lists
// with one another, and each link with every path.
const (
	maxListItems = 2500 // in all lists together
	maxPaths     = 2000
	maxLinkBytes = 64 << 10
	maxUnitLines = 10_000
	maxJSONDepth = 100
)

// checkJSONSize refuses JSON that is too large or too deep, without building it. It leaves bad syntax to the parser.
func checkJSONSize(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var open []json.Delim
	nodes, items := 0, 0
	for {
		token, err := decoder.Token()
		if err != nil {
			return nil //nolint:nilerr // The parser stops there too, and says why.
		}
		delim, _ := token.(json.Delim)
		if delim == '}' || delim == ']' {
			open = open[:len(open)-1]
			continue
		}
		nodes++
		if len(open) > 0 && open[len(open)-1] == '[' {
			items++
		}
		if delim != 0 {
			open = append(open, delim)
		}
		switch {
		case nodes > maxNodes:
			return invalid("the Ignition config is over the limit of %d keys and values; merge the rest from a URL", maxNodes)
		case items > maxListItems:
			return invalid("the Ignition config is over the limit of %d items in all its lists; "+
				"merge the rest from a URL", maxListItems)
		case len(open) > maxJSONDepth:
			return invalid("the Ignition config is nested deeper than the limit of %d levels", maxJSONDepth)
		}
	}
}

type unitTexts struct {
	Units []struct {
		Contents string
		Dropins  []struct{ Contents string }
	}
}

// checkLines bounds the validator's parser of systemd units, which builds a node for each line.
func (u unitTexts) checkLines() error {
	lines := 0
	for _, unit := range u.Units {
		lines += strings.Count(unit.Contents, "\n")
		for _, dropin := range unit.Dropins {
			lines += strings.Count(dropin.Contents, "\n")
		}
	}
	if lines > maxUnitLines {
		return invalid("the Ignition config's units are over the limit of %d lines together; put scripts in files",
			maxUnitLines)
	}
	return nil
}

type storagePaths struct {
	Files, Directories, Links []struct{ Path string }
}

// checkLinks refuses a path under a link, and a repeated directory. It stops at the first such pair,
// whereas Ignition's validator would build an error for every pair.
func (s storagePaths) checkLinks() error {
	size := 0
	for _, link := range s.Links {
		size += len(link.Path)
	}
	if size > maxLinkBytes {
		return invalid("the paths of the Ignition config's links are over the limit of %d KiB together", maxLinkBytes>>10)
	}
	for _, link := range s.Links {
		prefix := link.Path + "/"
		for _, list := range [][]struct{ Path string }{s.Files, s.Directories, s.Links} {
			for _, n := range list {
				if strings.HasPrefix(n.Path, prefix) {
					return badIgnition("%q: path includes the link %q", n.Path, link.Path)
				}
			}
		}
	}
	seen := map[string]bool{}
	for _, directory := range s.Directories { // The validator reports a hard link once for each copy of its target.
		if seen[directory.Path] {
			return badIgnition("%q: duplicate entry defined", directory.Path)
		}
		seen[directory.Path] = true
	}
	return nil
}
