package bootstrap

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/yamltree"
)

const (
	digits = "0123456789"
	// maxRewrittenNodes bounds the YAML encoder, which keeps some 700 bytes for each node.
	maxRewrittenNodes = 5000
)

var (
	errCannotRewrite = errors.New("writing the cloud-config again would change it, or cost too much")
	plainCloudConfig = regexp.MustCompile(`(?i)^#cloud-config[ \t]*(\n|$)`)
	includeStart     = regexp.MustCompile(`(?i)^#include`)
)

// cloudConfig returns the one mapping of a plain cloud-config.
func cloudConfig(text []byte, nodes int) (root *yaml.Node, err error) {
	for document, err := range yamltree.DocumentsWithin(text, nodes) {
		if errors.Is(err, yamltree.ErrTooManyNodes) {
			return nil, invalid("the cloud-config %v", err)
		}
		if err != nil {
			return nil, invalid("the cloud-config %v", err).Because("the cloud-config is not valid YAML")
		}
		if document.Tag == "!!null" {
			continue
		}
		if root != nil || document.Kind != yaml.MappingNode {
			return nil, invalid("the cloud-config must be one YAML document with keys; see line %d", document.Line)
		}
		root = document
	}
	return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode}), nil
}

func hasNumericOwner(f File) bool {
	return strings.Trim(f.User, digits) == "" || strings.Trim(f.Group, digits) == ""
}

// addToCloudInit adds the files to a plain cloud-config's own write_files if it can. Any other data, such as
// a template that cannot be read as YAML, becomes a MIME message with one more part that holds the files.
func addToCloudInit(text []byte, files []File) ([]byte, error) {
	if err := checkClashes(text, files); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(files, hasNumericOwner) {
		return nil, invalid("cloud-init takes a file's owner only by name; give a user's and a group's name")
	}
	if plainCloudConfig.Match(text) {
		if joined, err := appendWriteFiles(text, files); !errors.Is(err, errCannotRewrite) {
			return joined, err
		}
	}
	added, err := appendWriteFiles([]byte("#cloud-config\n"), files)
	if errors.Is(err, errCannotRewrite) { // Only the size of the files can cause that.
		return nil, errTooLarge
	}
	if err != nil {
		return nil, err
	}
	first := withoutFromLine(text)
	if !mimeStart.Match(text) {
		first = encodedPart("Content-Type: text/plain\n", text) // cloud-init then goes by the first line.
	}
	parts := [][]byte{first}
	if mimeStart.Match(text) || includeStart.Match(text) || bytes.Contains(text, []byte("write_files")) {
		parts = append(parts, repairParts...)
	}
	const appending = "Content-Type: text/cloud-config\nMerge-Type: list(append)+dict(no_replace,recurse_list)+str()\n"
	return multipartOf(append(parts, encodedPart(appending, added))), nil
}

// repairParts make write_files a list, whatever the parts before them have left there. A template
// or an include can leave it null, which shows only on the machine, and none of cloud-init's mergers
// appends to null. A JSON patch has no conditions, but one that fails is passed over whole.
var repairParts = [][]byte{
	// A patch can move only a key that exists.
	[]byte("Content-Type: text/cloud-config\nMerge-Type: dict(no_replace)\n\n#cloud-config\nwrite_files: []"),
	// Set the value aside, and start an empty list.
	patchPart(`{"op": "move", "from": "/write_files", "path": "/own_files"}, ` +
		`{"op": "add", "path": "/write_files", "value": []}`),
	// Put the value back. The first step fails if it is null.
	patchPart(`{"op": "add", "path": "/own_files/0", "value": 0}, {"op": "remove", "path": "/own_files/0"},
 {"op": "copy", "from": "/own_files", "path": "/write_files"}`),
	patchPart(`{"op": "remove", "path": "/own_files"}`),
}

func patchPart(operations string) []byte {
	return []byte("Content-Type: text/cloud-config-jsonp\n\n#cloud-config-jsonp\n[" + operations + "]")
}

func appendWriteFiles(text []byte, files []File) ([]byte, error) {
	root, err := cloudConfig(text, maxNodes)
	if err != nil {
		return nil, err
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, pair := range yamltree.Pairs(root) {
		if pair.Key.Value != "write_files" {
			continue
		}
		if pair.Value.Kind != yaml.SequenceNode && pair.Value.Tag != "!!null" {
			return nil, invalid("write_files in the cloud-config must be a list; see line %d", pair.Key.Line)
		}
		list.Content = slices.Clone(pair.Value.Content)
	}
	quoted := func(s string) *yaml.Node {
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Style: yaml.DoubleQuotedStyle, Value: s}
	}
	for _, f := range files {
		entry := &yaml.Node{Kind: yaml.MappingNode}
		for _, word := range []string{
			"path", f.Path, "owner", f.User + ":" + f.Group, "permissions", fmt.Sprintf("%04o", f.Mode),
			"encoding", "b64", "content", base64.StdEncoding.EncodeToString([]byte(f.Content.Reveal())),
		} {
			entry.Content = append(entry.Content, quoted(word))
		}
		if f.User != "root" || f.Group != "root" { // Users are made after files are written.
			entry.Content = append(entry.Content, quoted("defer"), &yaml.Node{Kind: yaml.ScalarNode, Value: "true"})
		}
		list.Content = append(list.Content, entry)
	}
	replaced := false
	for i := 0; i < len(root.Content); i += 2 {
		if root.Content[i].Value == "write_files" {
			own := *list
			own.Anchor = root.Content[i+1].Anchor
			root.Content[i+1] = &own
			replaced = true
		}
	}
	if !replaced {
		root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "write_files"}, list)
	}
	root.Content[0].HeadComment = "" // That comment is the #cloud-config line, which rewrite adds again.
	return rewrite(root)
}

// rewrite returns a cloud-config as text, if that says the same to any parser.
func rewrite(root *yaml.Node) ([]byte, error) {
	before := spelling(root, nil)
	if len(before) > maxRewrittenNodes {
		return nil, errCannotRewrite
	}
	var out cappedBuffer
	out.text = []byte("#cloud-config\n")
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(root), encoder.Close()); err != nil {
		return nil, errCannotRewrite
	}
	after, err := cloudConfig(out.text, maxNodes)
	if err != nil || !slices.Equal(before, spelling(after, nil)) {
		return nil, errCannotRewrite
	}
	return out.text, nil
}

// A cappedBuffer stops an encoder at MaxData. Indentation can make a text a hundred times longer.
type cappedBuffer struct{ text []byte }

func (b *cappedBuffer) Write(more []byte) (int, error) {
	if len(b.text)+len(more) > MaxData {
		return 0, errTooLarge
	}
	b.text = append(b.text, more...)
	return len(more), nil
}

type nodeSpelling struct {
	kind     yaml.Kind
	isPlain  bool
	children int
	value    string
}

// spelling lists, for each node, all that any parser could go by. That includes quotes, which decide a value's type.
func spelling(n *yaml.Node, all []nodeSpelling) []nodeSpelling {
	all = append(all, nodeSpelling{n.Kind, n.Style&^(yaml.FlowStyle|yaml.TaggedStyle) == 0, len(n.Content), n.Value})
	for _, child := range n.Content {
		all = spelling(child, all)
	}
	return all
}
