package relay

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/mask"
)

// pass writes a reply with its secrets masked, and reports whether it had any. It refuses one that cannot be masked.
func pass(reply *http.Response, m *mask.Matcher, w Writer) (echoed bool, err error) {
	header, echoed := replyHeader(reply.Header, m)
	m, readable := inCharsetOf(reply.Header, m)
	var body io.Reader = reply.Body
	switch encoding := contentEncoding(reply.Header); {
	case reply.StatusCode == http.StatusPartialContent, reply.StatusCode < http.StatusOK, !readable:
		return echoed, errUnreadable
	case reply.ContentLength > maxReply && reply.Body != http.NoBody:
		return echoed, errLargeReply
	case encoding == "", encoding == "identity", reply.Body == http.NoBody:
	case encoding == "gzip", encoding == "x-gzip": // We did not ask for it, but some servers know no other way.
		header.Del("Content-Length")
		body, err = gzip.NewReader(body)
		if err != nil {
			return echoed, errUnreadable
		}
	default:
		return echoed, errUnreadable
	}
	if err := w.Head(reply.StatusCode, header); err != nil {
		return echoed, err
	}
	inBody, err := m.Copy(&limited{reply.Request.Context(), body, maxReply, errLargeReply}, w.Part)
	if errors.Is(err, mask.ErrTooComplex) {
		err = errTangled
	}
	return echoed || inBody, err
}

func contentEncoding(header http.Header) string {
	return strings.ToLower(strings.Join(header.Values("Content-Encoding"), ","))
}
