package apitoken

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/fault"
)

// maxReadReply bounds a reply that is read whole, in the memory that is set aside for a request's body.
// The reply to a launch has a few KiB.
const maxReadReply = provider.MaxBody / 2

var errUnreadableReply = fault.New(fault.RelayFailed,
	"the reply may hold a password, and is not plain JSON of at most %d KiB, so it was not passed on", maxReadReply>>10)

// A withholder is a transport that sets some fields of a reply to null.
type withholder struct {
	next   http.RoundTripper
	fields []knownapi.Field
}

func (w withholder) RoundTrip(req *http.Request) (*http.Response, error) {
	reply, err := w.next.RoundTrip(req)
	if err != nil || req.Method != http.MethodPost || reply.StatusCode/100 != 2 {
		return reply, err
	}
	segments := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	for _, field := range w.fields {
		if !field.Paths.Match(segments) {
			continue
		}
		if err := withhold(reply, field.Name); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

// withhold closes the reply's body, and gives it one in which the field is null.
func withhold(reply *http.Response, name string) error {
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReadReply+1))
	if err != nil {
		return err
	}
	if len(body) > maxReadReply {
		return errUnreadableReply
	}
	var object map[string]json.RawMessage
	if len(body) > 0 && json.Unmarshal(body, &object) != nil {
		return errUnreadableReply
	}
	if value, found := object[name]; found && string(value) != "null" {
		object[name] = nil
		body, err = json.Marshal(object)
		if err != nil {
			return errUnreadableReply
		}
	}
	reply.Body = io.NopCloser(bytes.NewReader(body))
	reply.ContentLength = int64(len(body))
	reply.Header.Set("Content-Length", strconv.Itoa(len(body)))
	return nil
}
