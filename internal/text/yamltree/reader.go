package yamltree

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"regexp"

	"go.yaml.in/yaml/v3"
)

const (
	// A file may have fileNodes nodes, or one for every bytesPerNode bytes. A list of Credentials
	// has one for every seven to ten, and a node takes about 180 bytes of memory.
	fileNodes    = 500_000
	bytesPerNode = 5
	// The parser keeps a record of each comment, which takes as much as two nodes.
	commentNodes = 2

	maxTagDirectives = 100
	maxTagPrefix     = 64
)

// ErrTooManyNodes is in the error for text that is past its limit of nodes.
var ErrTooManyNodes = errors.New("has too many keys, values and comments")

var (
	errTagDirectives = fmt.Errorf("is over the limit of %d %%TAG directives, each of %d bytes; write the tags out",
		maxTagDirectives, maxTagPrefix)
	tagDirective = regexp.MustCompile(`%TAG[ \t]+![\w-]*!?[ \t]+([!-~]+)`)
)

// checkTagDirectives refuses %TAG directives that would make each node costly: the parser
// searches all of them for each tag, and copies the prefix into the node.
func checkTagDirectives(text []byte) error {
	for i, found := range tagDirective.FindAllSubmatch(text, maxTagDirectives+1) {
		if i == maxTagDirectives || len(found[1]) > maxTagPrefix {
			return errTagDirectives
		}
	}
	return nil
}

// A reader hands text to the parser, which asks for 512 bytes at a time, and stops it at a limit.
//
// The parser builds a whole document before it returns, and no version has a hook for each node.
// So the reader has two upper bounds, and goes by the lower. The Estimate is close for structure,
// but also counts the commas of a script. The parser's count of tokens passes over a script,
// but is four times too high for structure.
type reader struct {
	text     *bytes.Reader
	limit    func(bytesRead int) int
	estimate Estimate
	// err is why the reader stopped. The parser passes on only its text.
	err error

	// These are private fields of the parser, and are only read. Every test fails if one is renamed.
	tokens, comments, indents, flowLevel reflect.Value
}

func newDecoder(text []byte, limit func(bytesRead int) int) (*yaml.Decoder, *reader) {
	r := &reader{text: bytes.NewReader(text), limit: limit}
	decoder := yaml.NewDecoder(r)
	state := reflect.ValueOf(decoder).Elem().FieldByName("parser").Elem().FieldByName("parser")
	r.tokens, r.comments = state.FieldByName("tokens_parsed"), state.FieldByName("comments")
	r.indents, r.flowLevel = state.FieldByName("indents"), state.FieldByName("flow_level")
	return decoder, r
}

func (r *reader) Read(into []byte) (int, error) {
	if r.err == nil {
		r.err = r.check()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.text.Read(into)
	_, _ = r.estimate.Write(into[:n])
	return n, err
}

func (r *reader) check() error {
	if r.indents.Len()+int(r.flowLevel.Int()) > maxDepth {
		return errTooDeep
	}
	byTokens := 2*int(r.tokens.Int()) + commentNodes*r.comments.Len() // A lone ? is a key and a value.
	limit := r.limit(int(r.text.Size()) - r.text.Len())
	if min(r.estimate.Nodes, byTokens) > limit {
		return fmt.Errorf("%w: the limit is %d nodes; split it, or write long data as one quoted value",
			ErrTooManyNodes, limit)
	}
	return nil
}
