package exposure

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/placeholder"
)

func (d *digger) searchIn(layer, text string) {
	defer d.enter(layer)()
	d.search(text)
}

func (d *digger) search(text string) {
	d.examined += len(text)
	if d.placeholder == "" {
		d.placeholder, _ = placeholder.Find(text)
	}
	d.compare(text)
	if d.index.hasSpaces && strings.Contains(text, "\n ") {
		defer d.enter("folded lines")()
		d.compare(unfold(text))
	}
}

// unfold joins lines with one space, as YAML does in a long scalar.
func unfold(text string) string {
	var joined strings.Builder
	for line := range strings.Lines(text) {
		joined.WriteString(strings.TrimSpace(line))
		joined.WriteByte(' ')
	}
	return joined.String()
}

func (d *digger) compare(text string) {
	for n, start := range d.index.candidates(text) {
		if d.seen[n.root] || !d.matches(n, text, start) {
			continue
		}
		if d.seen == nil {
			d.seen = map[*root]bool{}
		}
		d.seen[n.root] = true
		layers := slices.Clone(d.layers)
		if n.isEncoded {
			layers = append(layers, "base64")
		}
		d.hits = append(d.hits, hit{n, strings.Join(layers, " > ")})
	}
}

func (d *digger) matches(n *needle, text string, start int) bool {
	end := start + len(n.text)
	if d.isLoose {
		return strings.EqualFold(text[start:end], n.text) && (!n.isWeak || isWord(text, start, end))
	}
	return text[start:end] == n.text && (!n.isWeak || standsAsSecret(d.key, text, start, end))
}
