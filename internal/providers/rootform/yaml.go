package rootform

import (
	"bytes"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/credbroker/credbroker/internal/text/textfile"
	"github.com/credbroker/credbroker/internal/text/yamltree"
)

// mostNodes is enough for a clouds.yaml with as many clouds as fit in the fileLimit.
const mostNodes = 10_000

var (
	cloudsYAML = &format{title: "a clouds.yaml", entryNoun: "cloud", parse: parseCloudsYAML}
	// cloud-provider-azure reads its file as YAML, and Gardener writes it so.
	azureJSON = &format{title: "an azure.json", parse: parseAzureJSON}

	slashComment = regexp.MustCompile(`(?:^|\s)/[/*]`)
)

func parseAzureJSON(text []byte) ([]*setting, error) {
	top, err := onlyMapping(text)
	if err != nil && slashComment.Match(text) {
		return nil, errors.New("has a comment with // or /*, which neither JSON nor YAML allows; remove it")
	}
	if err != nil {
		return nil, err
	}
	var settings []*setting
	for _, pair := range yamltree.Pairs(top) {
		settings = append(settings, yamlSetting(text, "", pair))
	}
	return settings, nil
}

func parseCloudsYAML(text []byte) ([]*setting, error) {
	top, err := onlyMapping(text)
	if err != nil {
		return nil, err
	}
	var settings []*setting
	for _, section := range yamltree.Pairs(top) {
		if section.Key.Value != "clouds" {
			continue
		}
		for _, cloud := range yamltree.Pairs(section.Value) {
			if cloud.Key.Value == "" {
				return nil, errors.New("has a cloud with no name")
			}
			settings = append(settings, cloudSettings(text, cloud)...)
		}
	}
	if settings == nil {
		return nil, errors.New("has no cloud under clouds; check the indentation")
	}
	return settings, nil
}

func cloudSettings(text []byte, cloud yamltree.Pair) (settings []*setting) {
	for _, pair := range yamltree.Pairs(cloud.Value) {
		if pair.Key.Value != "auth" {
			settings = append(settings, yamlSetting(text, cloud.Key.Value, pair))
			continue
		}
		for _, part := range yamltree.Pairs(pair.Value) {
			s := yamlSetting(text, cloud.Key.Value, part)
			s.isAuth = true
			settings = append(settings, s)
		}
	}
	return settings
}

// onlyMapping returns the one document of a file that is not empty.
func onlyMapping(text []byte) (top *yaml.Node, _ error) {
	for document, err := range yamltree.DocumentsWithin(text, mostNodes) {
		switch {
		case err != nil:
			return nil, err
		case document.Tag == "!!null":
		case top != nil:
			return nil, errors.New("has several YAML documents, of which its readers take only the first; keep one")
		case document.Kind != yaml.MappingNode:
			return nil, errors.New("is not a mapping of names to values; if it is in base64, decode it")
		default:
			top = document
		}
	}
	if top == nil {
		return nil, textfile.ErrEmpty
	}
	return top, nil
}

// yamlSetting takes a scalar as it is written, so that 007 stays 007.
func yamlSetting(text []byte, entry string, pair yamltree.Pair) *setting {
	s := &setting{entry: entry, name: pair.Key.Value, line: pair.Key.Line}
	switch value := pair.Value; {
	case value.Kind != yaml.ScalarNode:
		if len(value.Content) > 0 {
			s.err = errors.New("is a list or a mapping; put the value in quotes")
		}
		return s
	case value.Decode(&s.value) != nil || !strings.HasPrefix(value.Tag, "!!"):
		s.err = errors.New("begins with a YAML tag; put the value in quotes")
	}
	s.locate = func() (place, bool) {
		name, hasName := scalarSpan(text, pair.Key)
		value, hasValue := scalarSpan(text, pair.Value)
		spell := func(name string) string { return yamlScalar(pair.Key, name) }
		quote := func(value string) string { return yamlScalar(pair.Value, value) }
		return place{name, value, spell, quote}, hasName && hasValue
	}
	return s
}

var (
	properties   = regexp.MustCompile(`^(?:[&!]\S*\s+)*`)
	doubleQuoted = regexp.MustCompile(`^(?s)"(?:[^"\\]|\\.)*"`)
	singleQuoted = regexp.MustCompile(`^'(?:[^']|'')*'`)
	blockHeader  = regexp.MustCompile(`^[|>].*\s+`)
	// bareWord needs no quotes in any format. In YAML, it must not be one of the yamlWords.
	bareWord  = regexp.MustCompile(`^[A-Za-z][\w.@/+-]*$`)
	yamlWords = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// scalarSpan finds a scalar's own text. The parser tells only where it begins.
func scalarSpan(text []byte, n *yaml.Node) (_ span, found bool) {
	rest := text
	for range n.Line - 1 {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	for range n.Column - 1 {
		_, size := utf8.DecodeRune(rest)
		rest = rest[size:]
	}
	rest = rest[len(properties.Find(rest)):]
	rest = rest[len(blockHeader.Find(rest)):]
	written := []byte(n.Value)
	if n.Style&yaml.DoubleQuotedStyle != 0 {
		written = doubleQuoted.Find(rest)
	} else if n.Style&yaml.SingleQuotedStyle != 0 {
		written = singleQuoted.Find(rest)
	}
	start := len(text) - len(rest)
	return span{start, start + len(written)}, written != nil && bytes.HasPrefix(rest, written)
}

// yamlScalar writes a value in the style of the scalar that it replaces, if that style can hold it.
func yamlScalar(old *yaml.Node, value string) string {
	isPlain := old.Style&^yaml.TaggedStyle == 0
	switch {
	case old.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return value
	case old.Style&yaml.SingleQuotedStyle != 0:
		return "'" + strings.ReplaceAll(value, "'", "''") + "'"
	case isPlain && old.Value == "": // Nothing follows the colon.
		return " " + strconv.Quote(value)
	case isPlain && old.Tag == "!!str" && bareWord.MatchString(value) && !yamlWords.MatchString(value):
		return value
	default: // For printable text, Go's quoting is also JSON's and YAML's.
		return strconv.Quote(value)
	}
}
