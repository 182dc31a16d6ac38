package scan

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/cli/credctl/manifest"
	"github.com/credbroker/credbroker/internal/cli/credctl/unpack"
	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

var (
	directive = regexp.MustCompile(`(?m)^[ \t]*(?:\{\{[^{}\n]*\}\}|\{%[^{}\n]*%\}|\{#[^{}\n]*#\}|\$\{\w+\})[ \t]*$`)
	plainKey  = regexp.MustCompile(`^[\w./-]{1,80}$`)
)

// maxInnerNodes limits the nodes of a text inside a value, since each layer keeps its nodes while the next is read.
const maxInnerNodes = 100_000

func parse(text string, layers int) (documents []*yaml.Node, err error) {
	source := []byte(text)
	all := yamltree.Documents(source)
	if layers > 0 {
		all = yamltree.DocumentsWithin(source, maxInnerNodes)
	}
	for document, err := range all {
		if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
	return documents, nil
}

// maskTemplate rewrites a template's syntax so that it parses as YAML, and keeps the line numbers.
func maskTemplate(text string) string {
	return variable.ReplaceAllStringFunc(directive.ReplaceAllString(text, ""), func(v string) string {
		if strings.HasPrefix(v, "{{") {
			return "$(_)"
		}
		return "$(" + v[2:len(v)-1] + ")"
	})
}

// structured examines YAML or JSON, and reports whether the text was that.
func (s *scanner) structured(text string, at place) bool {
	if strings.HasPrefix(text, "#!") || at.layers > 0 && !strings.ContainsAny(text, "\n{") {
		return false
	}
	documents, err := parse(text, at.layers)
	if err == nil && at.layers == 0 {
		s.documents = documents
	}
	if err != nil {
		if masked := maskTemplate(text); masked != text {
			documents, err = parse(masked, at.layers)
		}
	}
	if err != nil {
		if s.mustParse(text, at) || errors.Is(err, yamltree.ErrTooManyNodes) {
			problem := err.Error()
			if strings.Contains(text, "{{") || strings.Contains(text, "{%") {
				problem += "; if it is a template, scan what it renders"
			}
			s.fail(at, problem)
		}
		return false
	}
	if !slices.ContainsFunc(documents, func(n *yaml.Node) bool { return n.Kind != yaml.ScalarNode }) {
		return false
	}
	for _, document := range documents {
		s.node(document, "", at)
	}
	return true
}

// step returns a key as a step in a field's name. Only a plain key is shown, since any other may be a secret.
func step(key string) string {
	if !plainKey.MatchString(key) || shape(key, key) != "" {
		return ".?"
	}
	return "." + key
}

// get follows a path of keys, ignoring case. The last of repeated keys wins, and a missing key gives an empty node.
func get(n *yaml.Node, names ...string) *yaml.Node {
	for _, name := range names {
		pairs := yamltree.Pairs(n)
		n = &yaml.Node{}
		for _, pair := range pairs {
			if strings.EqualFold(pair.Key.Value, name) {
				n = pair.Value
			}
		}
	}
	return n
}

// textOf returns a scalar's bytes, with !!binary undone.
func textOf(n *yaml.Node) string {
	text := n.Value
	if n.Tag == "!!binary" {
		text, _ = unpack.Base64(text)
	}
	return text
}

// startOf returns where a scalar's text begins, in a text that begins at base.
func (s *scanner) startOf(n *yaml.Node, base place) place {
	at := base.down(n.Line - 1)
	at.exact = at.exact && n.Style&yaml.LiteralStyle != 0
	if at.exact {
		at.line++
	}
	if at.layers == 0 {
		at.slot = s.slots[n]
	}
	return at
}

// node examines the value of a key, or an item of that key's list.
func (s *scanner) node(n *yaml.Node, key string, base place) {
	if !s.spend(nodeSize, base) {
		return
	}
	n = yamltree.Resolve(n)
	switch n.Kind {
	case yaml.SequenceNode:
		for i, item := range n.Content {
			leave := s.enter(fmt.Sprintf("[%d]", i))
			if what := flagBefore(n, i); what != "" {
				s.report(s.startOf(item, base), what)
			} else {
				s.node(item, key, base)
			}
			leave()
		}
	case yaml.MappingNode:
		s.mapping(n, key, base)
	default:
		s.value(textOf(n), s.startOf(n, base))
	}
}

// flagBefore returns the kind of secret that item i of a list is, if it follows a flag such as --token.
func flagBefore(list *yaml.Node, i int) string {
	if i == 0 {
		return ""
	}
	flag, value := list.Content[i-1].Value, list.Content[i]
	isFlag := strings.HasPrefix(flag, "--") && !strings.ContainsAny(flag, "= ")
	if !isFlag || !isLiteralNode(value) || strings.HasPrefix(value.Value, "-") {
		return ""
	}
	return secretName(flag)
}

func (s *scanner) mapping(n *yaml.Node, key string, base place) {
	kind := strings.TrimSpace(get(n, "kind").Value)
	if base.layers == 0 && kind != "" {
		// Two objects with no --- between them could pass for one Secret.
		if _, err := manifest.Find(n, "kind"); err != nil {
			s.fail(base.down(n.Line-1), err.Error())
		} else if (kind == "Secret" || kind == "SecretList") && !has(n, "spec") {
			return // A Secret is where secrets belong.
		}
		s.findSlots(n, kind)
	}
	for _, field := range credentialFields(n) {
		s.credentials[field.Value] = true
	}
	e := entry{
		parent: key, kind: kind,
		name: get(n, "name").Value, path: get(n, "path").Value, encoding: get(n, "encoding").Value,
		isReference: has(n, "secretName") || has(n, "existingSecret") || has(n, "remoteRef"),
	}
	for _, pair := range yamltree.Pairs(n) {
		e.Pair = pair
		leave := s.enter(step(e.Key.Value))
		s.entry(e, base)
		leave()
	}
}

// has reports whether a mapping has a key, ignoring case.
func has(n *yaml.Node, name string) bool { return get(n, name).Kind != 0 }

// An entry is a key and its value, with what the keys above and beside it say.
type entry struct {
	yamltree.Pair
	parent, kind, name, path, encoding string
	isReference                        bool
}

// holds returns what kind of secret belongs in an entry, or "".
func (e entry) holds() string {
	switch key := e.Key.Value; {
	case strings.EqualFold(key, "value"):
		if what := secretName(e.parent); what != "" || len(e.name) > 256 {
			return what
		}
		return secretName(e.name) // a variable, a flag or a header
	case key == "secretKey" && e.isReference: // It names a key of a Secret.
		return ""
	case key == "secret" && e.parent == "keys": // of an EncryptionConfiguration
		return "secret"
	case e.parent == "permissions" && key == "id-token": // of a GitHub workflow
		return ""
	case key == "auth": // of a registry
		if login, _ := unpack.Base64(e.Value.Value); strings.Contains(login, ":") && printable.Is(login) {
			return "registry login"
		}
		return ""
	default:
		return secretIn(key, e.Value.Value)
	}
}

func (s *scanner) entry(e entry, base place) {
	key := e.Key.Value
	at := s.startOf(e.Value, base)
	keyAt := base.down(e.Key.Line - 1)
	keyAt.slot = at.slot
	if !plainKey.MatchString(key) {
		s.lines(key, keyAt) // A line of a script can pass for YAML.
	}
	what := e.holds()
	text := textOf(e.Value)
	foundBefore := len(s.findings)
	if s.credentials[e.Value] {
		what = "cloud credential"
	}
	switch {
	case what != "" && isLiteralNode(e.Value):
		s.report(keyAt, what)
	case what != "" && isBracketed(e.Value):
		keyAt.slot = nil // YAML does not read it as text, so it cannot be moved.
		s.report(keyAt, what)
	case e.kind == "Secret" && (key == "data" || key == "stringData"):
		if slices.ContainsFunc(yamltree.Pairs(e.Value), func(p yamltree.Pair) bool { return isLiteralNode(p.Value) }) {
			s.report(keyAt, "Secret inside a value")
		}
	case e.parent == "chpasswd" && key == "list":
		s.passwordList(e.Value, base)
	case key == "content" && e.Value.Tag == "!!str" && strings.Contains(e.encoding, "64"):
		s.declaredBase64("base64", text, at)
	default:
		s.node(e.Value, key, base)
	}
	// A file that holds one word is a secret if its name says so, as in /etc/app/token.
	if key == "content" && len(s.findings) == foundBefore && len(strings.Fields(text)) == 1 && isLiteral(text) {
		if what := secretName(path.Base(e.path)); what != "" {
			s.report(keyAt, what)
		}
	}
}

func isLiteralNode(n *yaml.Node) bool {
	if n.Kind == yaml.ScalarNode && !strings.HasPrefix(n.Tag, "!!") {
		return n.Value == "" // "!vault x" is a reference, and "!x" a password that lacks its quotes.
	}
	return n.Kind == yaml.ScalarNode && isLiteral(n.Value)
}

// isBracketed reports whether a node is a password in brackets or braces that lacks its quotes.
func isBracketed(n *yaml.Node) bool {
	isOneItem := n.Kind == yaml.SequenceNode && len(n.Content) == 1
	isOneKey := n.Kind == yaml.MappingNode && len(n.Content) == 2 && n.Content[1].Tag == "!!null"
	return (isOneItem || isOneKey) && looksGenerated(n.Content[0].Value) && isLiteral(n.Content[0].Value)
}

// passwordList examines cloud-config's lines of user:password.
func (s *scanner) passwordList(n *yaml.Node, base place) {
	for _, item := range append([]*yaml.Node{n}, n.Content...) {
		item = yamltree.Resolve(item)
		for i, line := range strings.Split(item.Value, "\n") {
			if _, password, _ := strings.Cut(line, ":"); isLiteral(password) {
				s.report(s.startOf(item, base).down(i), "password")
			}
		}
	}
}
