package relay

import (
	"bytes"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/relay/links"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// linkTarget matches the URLs in a Link header.
var linkTarget = regexp.MustCompile(`<[^<>]*>`)

// rewriteLinks applies rewrite to the links in a reply's headers, and in its body if that is an API's JSON.
func rewriteLinks(reply *http.Response, rewrite func(string) string) error {
	if location, err := reply.Location(); err == nil {
		reply.Header.Set("Location", rewrite(location.String()))
	}
	for i, value := range reply.Header["Link"] {
		reply.Header["Link"][i] = linkTarget.ReplaceAllStringFunc(value, func(target string) string {
			return "<" + rewrite(target[1:len(target)-1]) + ">"
		})
	}
	isJSON := strings.Contains(reply.Header.Get("Content-Type"), "json") && reply.Header.Get("Content-Encoding") == ""
	isStored := reply.Header.Get("X-Trans-Id") != "" // Swift returns what a user has stored.
	if !isJSON || isStored {
		return nil
	}
	body := links.Rewrite(reply.Body, rewrite)
	isSmall := reply.ContentLength > 0 && reply.ContentLength <= smallBody && reply.Request.Method != http.MethodHead
	reply.Header.Del("Content-Length")
	reply.ContentLength = -1
	if isSmall { // With a length, the reply leaves in one write. Without, it would take three.
		whole := bytes.NewBuffer(make([]byte, 0, 2<<10))
		if _, err := whole.ReadFrom(body); err != nil {
			return err
		}
		body, reply.ContentLength = whole, int64(whole.Len())
		reply.Header.Set("Content-Length", strconv.Itoa(whole.Len()))
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{body, reply.Body}
	return nil
}

// A Splitter is SplitLink for the links of one reply. It remembers the last origin, since most links share it.
type Splitter struct {
	written string
	origin  endpoint.URL
}

// Split returns what SplitLink does.
func (s *Splitter) Split(link string) (origin endpoint.URL, rest string) {
	rest, isSame := strings.CutPrefix(link, s.written)
	if isSame && s.origin != (endpoint.URL{}) && strings.HasPrefix(rest, "/") {
		return s.origin, rest
	}
	s.origin, rest = SplitLink(link)
	s.written = strings.TrimSuffix(link, rest)
	return s.origin, rest
}

// SplitLink returns a link's origin, and all that follows it. The origin is zero if there is none.
func SplitLink(link string) (origin endpoint.URL, rest string) {
	_, after, absolute := strings.Cut(link, "://")
	if end := strings.IndexAny(after, "/?#"); end >= 0 {
		rest = after[end:]
	}
	if absolute {
		origin, _ = endpoint.Parse(strings.TrimSuffix(link, rest))
	}
	return origin, rest
}

// Origins returns the origin of each of a Credential's endpoints.
func Origins(info *pb.CredentialInfo) []endpoint.URL {
	var origins []endpoint.URL
	for _, link := range info.GetEndpoints() {
		origin, _ := SplitLink(link)
		origins = append(origins, origin)
	}
	return origins
}
