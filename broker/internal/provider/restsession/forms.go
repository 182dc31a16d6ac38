package restsession

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

// Paths returns an API's Relayed. Each pattern is a regular expression for a whole path, in which {} stands for one
// segment, and {id} for a UUID with any prefix, as in vm-UUID.
func Paths(patterns ...string) *regexp.Regexp {
	expand := strings.NewReplacer("{}", `[^/]+`, "{id}", `[A-Za-z:-]*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	return regexp.MustCompile(`^(` + expand.Replace(strings.Join(patterns, "|")) + `)$`)
}

// Basic returns the header of a login with basic authentication.
func Basic(user string, password secret.Value) http.Header {
	r := http.Request{Header: http.Header{}}
	r.SetBasicAuth(user, password.Reveal())
	return r.Header
}

// BasicIn returns the user and the password in a request's one Authorization header.
func BasicIn(header http.Header) (user, password string, ok bool) {
	user, password, ok = (&http.Request{Header: header}).BasicAuth()
	return user, password, ok && len(header.Values("Authorization")) == 1
}
