package bootstrap

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/textproto"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/yamltree"
)

const (
	maxNesting = 4
	digits     = "0123456789"
)

var (
	errBadMIME       = invalid("the boot data begins as MIME, but is not a whole message, or is nested over %d deep", maxNesting)
	errRespelt       = errors.New("writing the cloud-config again would change it")
	plainCloudConfig = regexp.MustCompile(`(?i)^#cloud-config[ \t]*(\n|$)`)
)

// A part is one piece of cloud-init's user data.
type part struct {
	header textproto.MIMEHeader
	body   []byte
}

func partsOf(text []byte) ([]part, error) {
	if !mimeStart.Match(text) {
		if plainCloudConfig.Match(text) {
			if _, err := cloudConfig(text); err != nil {
				return nil, err
			}
		}
		return []part{{body: text}}, nil
	}
	message, err := mail.ReadMessage(bytes.NewReader(withoutFromLine(text)))
	if err != nil {
		return nil, errBadMIME
	}
	return flatten(textproto.MIMEHeader(message.Header), message.Body, 0)
}

func withoutFromLine(text []byte) []byte {
	if bytes.HasPrefix(text, []byte("From ")) {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	return text
}

func flatten(header textproto.MIMEHeader, body io.Reader, depth int) (parts []part, err error) {
	kind, parameters, _ := mime.ParseMediaType(header.Get("Content-Type")) // cloud-init goes by the body if there is no type.
	if !strings.HasPrefix(kind, "multipart/") {
		if strings.EqualFold(header.Get("Content-Transfer-Encoding"), "base64") {
			body = base64.NewDecoder(base64.StdEncoding, body)
		}
		text, err := io.ReadAll(body)
		if err != nil {
			return nil, errBadMIME
		}
		return []part{{header, text}}, nil
	}
	for reader := multipart.NewReader(body, parameters["boundary"]); depth < maxNesting; {
		next, err := reader.NextPart()
		if err == io.EOF && parts != nil { //nolint:errorlint // A wrapped EOF is a message that breaks off.
			return parts, nil
		} else if err != nil {
			break
		}
		more, err := flatten(next.Header, next, depth+1)
		if err != nil {
			return nil, err
		}
		parts = append(parts, more...)
	}
	return nil, errBadMIME
}

// cloudConfig returns the one mapping of a plain cloud-config.
func cloudConfig(text []byte) (root *yaml.Node, err error) {
	for document, err := range yamltree.Documents(text) {
		if err != nil {
			return nil, invalid("the cloud-config %v", err).Because("the cloud-config is not valid YAML")
		}
		if document.Tag == "!!null" {
			continue
		} else if root != nil || document.Kind != yaml.MappingNode {
			return nil, invalid("the cloud-config must be one YAML document with keys; see line %d", document.Line)
		}
		root = document
	}
	return cmp.Or(root, &yaml.Node{Kind: yaml.MappingNode}), nil
}

// addToCloudInit keeps a plain cloud-config one document if it can. A template cannot be
// read as YAML, so it and all else get a part beside them, which no template touches.
func addToCloudInit(text []byte, files []File) ([]byte, error) {
	if err := checkClashes(text, files); err != nil {
		return nil, err
	} else if slices.ContainsFunc(files, func(f File) bool { return strings.Trim(f.User, digits) == "" || strings.Trim(f.Group, digits) == "" }) {
		return nil, invalid("cloud-init takes a file's owner only by name; give a user's and a group's name")
	}
	if plainCloudConfig.Match(text) {
		if joined, err := appendWriteFiles(text, files); !errors.Is(err, errRespelt) {
			return joined, err
		}
	}
	added, err := appendWriteFiles([]byte("#cloud-config\n"), files)
	boundary := rand.Text()
	first := withoutFromLine(text)
	if !mimeStart.Match(text) {
		first = encodedPart("Content-Type: text/plain\n", text) // cloud-init then goes by the first line.
	}
	last := encodedPart("Content-Type: text/cloud-config\nMerge-Type: list(append)+dict(no_replace,recurse_list)+str()\n", added)
	return fmt.Appendf(nil, "Content-Type: multipart/mixed; boundary=\"%[1]s\"\nMIME-Version: 1.0\n\n--%[1]s\n%s\n--%[1]s\n%[3]s\n--%[1]s--\n", boundary, first, last), err
}

func encodedPart(header string, body []byte) []byte {
	out := []byte(header + "Content-Transfer-Encoding: base64\n\n")
	for ; len(body) > 0; body = body[min(57, len(body)):] {
		out = append(base64.StdEncoding.AppendEncode(out, body[:min(57, len(body))]), '\n')
	}
	return out
}

func appendWriteFiles(text []byte, files []File) ([]byte, error) {
	root, err := cloudConfig(text)
	if err != nil {
		return nil, err
	}
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, pair := range yamltree.Pairs(root) {
		if pair.Key.Value == "write_files" && pair.Value.Kind != yaml.SequenceNode && pair.Value.Tag != "!!null" {
			return nil, invalid("write_files in the cloud-config must be a list; see line %d", pair.Key.Line)
		} else if pair.Key.Value == "write_files" {
			list.Content = pair.Value.Content
		}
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
		list.Content = append(list.Content[:len(list.Content):len(list.Content)], entry)
	}
	replaced := false
	for i := 0; i < len(root.Content); i += 2 {
		if root.Content[i].Value == "write_files" {
			own := *list
			own.Anchor, root.Content[i+1], replaced = root.Content[i+1].Anchor, &own, true
		}
	}
	if !replaced {
		root.Content = append(root.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: "write_files"}, list)
	}
	root.Content[0].HeadComment = "" // That is the header.
	out := bytes.NewBufferString("#cloud-config\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	before := spelling(root, nil)
	if errors.Join(encoder.Encode(root), encoder.Close()) != nil {
		return nil, errRespelt
	} else if after, err := cloudConfig(out.Bytes()); err != nil || !slices.Equal(before, spelling(after, nil)) {
		return nil, errRespelt
	}
	return out.Bytes(), nil
}

// spelling lists all that any parser could go by. Whether a value is quoted decides its type.
func spelling(n *yaml.Node, all []string) []string {
	all = append(all, fmt.Sprint(n.Kind, n.Style&^(yaml.FlowStyle|yaml.TaggedStyle) == 0, len(n.Content)), n.Value)
	for _, child := range n.Content {
		all = spelling(child, all)
	}
	return all
}
