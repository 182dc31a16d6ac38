package apitoken

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/fault"
)

// A reply of any length is filtered in the memory that is set aside for a request's body.
const (
	// checkedFirst is how much is filtered before the reply's head is passed on. The reply to a launch has a few KiB.
	checkedFirst = 8 << 10
	maxValue     = 16 << 10
	maxDepth     = 32
	readSize     = 2 << 10
)

var errUnreadableReply = fault.New(fault.RelayFailed,
	"the reply may hold a password, and is not plain JSON with values of at most %d KiB, so it was not passed on",
	maxValue>>10)

// A withholder is a transport that sets some fields of a reply to null.
type withholder struct {
	next   http.RoundTripper
	fields []knownapi.Field
}

func (w withholder) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := w.next.RoundTrip(req)
	if err != nil || reply.StatusCode/100 != 2 || reply.Body == http.NoBody {
		return reply, err
	}
	var names []string
	segments := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	for _, field := range w.fields {
		if (field.Method == "" || field.Method == req.Method) && field.Paths.Match(segments) {
			names = append(names, field.Name)
		}
	}
	if names == nil {
		return reply, nil
	}
	if err := withhold(reply, names); err != nil {
		return nil, err
	}
	return reply, nil
}

// withhold gives the reply a body in which the named fields are null. If it fails, the reply is closed.
func withhold(reply *http.Response, names []string) error {
	filtered, out := io.Pipe()
	f := &filter{names: names, source: reply.Body, out: bufio.NewWriter(out)}
	go func() {
		defer f.source.Close()
		out.CloseWithError(f.run())
	}()
	buffered := bufio.NewReaderSize(filtered, checkedFirst)
	if _, err := buffered.Peek(checkedFirst); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{buffered, filtered}
	reply.ContentLength = -1
	reply.Header.Del("Content-Length")
	return nil
}

// A filter copies JSON token by token.
type filter struct {
	names   []string
	source  io.ReadCloser
	read    int64
	decoder *json.Decoder
	out     *bufio.Writer
}

func (f *filter) run() error {
	f.decoder = json.NewDecoder(f)
	f.decoder.UseNumber()
	if f.decoder.More() {
		if err := f.copyValue(0); err != nil {
			return errUnreadableReply
		}
	}
	if _, err := f.decoder.Token(); !errors.Is(err, io.EOF) {
		return errUnreadableReply
	}
	return f.out.Flush()
}

// Read keeps the decoder, which holds a whole token, from holding too much.
func (f *filter) Read(p []byte) (int, error) {
	if f.read-f.decoder.InputOffset() > maxValue {
		return 0, errUnreadableReply
	}
	n, err := f.source.Read(p[:min(len(p), readSize)])
	f.read += int64(n)
	return n, err
}

// copyToken returns the token that it has copied.
func (f *filter) copyToken() (json.Token, error) {
	token, err := f.decoder.Token()
	if err != nil {
		return nil, err
	}
	if delimiter, ok := token.(json.Delim); ok {
		return token, f.out.WriteByte(byte(delimiter)) //nolint:gosec // It is a bracket.
	}
	text, _ := json.Marshal(token) // It came from JSON.
	_, err = f.out.Write(text)
	return token, err
}

func (f *filter) copyValue(depth int) error {
	first, err := f.copyToken()
	if _, opens := first.(json.Delim); err != nil || !opens {
		return err
	}
	if depth == maxDepth {
		return errUnreadableReply
	}
	copyItem := f.copyValue
	if first == json.Delim('{') {
		copyItem = f.copyField
	}
	for separator := ""; f.decoder.More(); separator = "," {
		_, _ = f.out.WriteString(separator) // After an error, the next write fails too.
		if err := copyItem(depth + 1); err != nil {
			return err
		}
	}
	_, err = f.copyToken()
	return err
}

func (f *filter) copyField(depth int) error {
	key, err := f.copyToken()
	if err != nil {
		return err
	}
	_ = f.out.WriteByte(':') // After an error, the next write fails too.
	if name, _ := key.(string); !slices.Contains(f.names, name) {
		return f.copyValue(depth)
	}
	if err := f.decoder.Decode(new(json.RawMessage)); err != nil {
		return err
	}
	_, err = f.out.WriteString("null")
	return err
}
