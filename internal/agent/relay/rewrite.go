package relay

import (
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/relay/links"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// linkTarget matches the URLs in a Link header.
var linkTarget = regexp.MustCompile(`<[^<>]*>`)

// rewriteLinks applies rewrite to the links in a reply's headers, and in its body if that is an API's JSON.
func rewriteLinks(reply *http.Response, rewrite func(string) string) {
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
	if isJSON && !isStored {
		reply.Header.Del("Content-Length")
		reply.ContentLength = -1
		reply.Body = struct {
			io.Reader
			io.Closer
		}{links.Rewrite(reply.Body, rewrite), reply.Body}
	}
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
