package yamltree

// An Estimate counts the nodes in the YAML or JSON that is written to it, by punctuation alone.
// Punctuation inside a value makes it too high. The parser builds at most three nodes for each
// two that it counts, which takes pairs in brackets, as in [a: b].
type Estimate struct {
	Nodes int

	last      byte
	inEntry   bool // A bracket or comma has counted the next key and value.
	inComment bool
}

// Write never fails.
func (e *Estimate) Write(text []byte) (int, error) {
	for _, c := range text {
		switch {
		case c <= ' ' || c >= 0x80: // Unicode has line breaks of its own, and in UTF-16 a zero follows each mark.
			e.countIndicator()
			e.inComment = e.inComment && c == ' '
		case c == ',' || c == '[' || c == '{':
			e.Nodes += 2
			e.inEntry = true
		case c == '#' && !e.inComment:
			e.Nodes += commentNodes
			e.inComment = true
		}
		e.last = c
	}
	return len(text), nil
}

// countIndicator counts the marks that mean something only before a space.
func (e *Estimate) countIndicator() {
	switch e.last {
	case '-':
		e.Nodes++
	case '?':
		e.Nodes += 2
	case ':':
		if !e.inEntry {
			e.Nodes += 2
		}
		e.inEntry = false
	}
}
