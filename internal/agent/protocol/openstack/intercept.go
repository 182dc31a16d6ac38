package openstack

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	authTokenHeader    = "X-Auth-Token"    //nolint:gosec // The name of a header.
	subjectTokenHeader = "X-Subject-Token" //nolint:gosec // The name of a header.
)

// tokenHeaders are all in which OpenStack's services read a token.
var tokenHeaders = []string{authTokenHeader, subjectTokenHeader, "X-Service-Token", "X-Storage-Token"}

// tokensPath matches where any Keystone issues tokens, under whatever path it is served.
var tokensPath = regexp.MustCompile(`(?i)/(v3/+auth|v2\.0)/+tokens/*$`)

var _ protocol.Interceptor = (*server)(nil)

// Intercept takes a login with a placeholder, and any call with a placeholder token.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	isTokens := tokensPath.MatchString(r.URL.Path)
	if isTokens && r.Method == http.MethodPost {
		body, whole := protocol.Peek(r, protocol.MaxBody)
		if !whole { // The rest might have a placeholder.
			return refusing(refusal.Malformed("the login broke off, or is over the limit of %d KiB", protocol.MaxBody>>10))
		}
		if mentionsPlaceholder(body) {
			return serving(func(w http.ResponseWriter, r *http.Request) error { return s.answerLogin(w, r, at, body) })
		}
	}

	token := r.Header.Get(authTokenHeader)
	id, found := placeholder.Find(token)
	switch {
	case found && isTokens && r.Method != http.MethodPost && isAboutItself(r.Header):
		return serving(func(w http.ResponseWriter, r *http.Request) error { return s.answerAboutToken(w, r, at, token) })
	case found:
		return serving(func(w http.ResponseWriter, r *http.Request) error {
			return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
		})
	case hasPlaceholderToken(r.Header):
		return refusing(wrongPlaceholder("a placeholder token works only as the one X-Auth-Token of a request"))
	}
	return protocol.Handler{}, false
}

// isAboutItself reports whether a request has one token, both as its credential and as its subject.
func isAboutItself(header http.Header) bool {
	tokens := header.Values(authTokenHeader)
	return len(tokens) == 1 && slices.Equal(tokens, header.Values(subjectTokenHeader))
}

func hasPlaceholderToken(header http.Header) bool {
	return slices.ContainsFunc(tokenHeaders, func(name string) bool {
		_, found := placeholder.Find(strings.Join(header.Values(name), " "))
		return found
	})
}

// answerLogin answers as Keystone would. The token that it gives is the placeholder's secret itself.
func (s *server) answerLogin(w http.ResponseWriter, r *http.Request, at protocol.Host, body []byte) error {
	asked, err := readLogin(body)
	if err != nil {
		return err
	}
	var info *pb.CredentialInfo
	for _, name := range asked.names {
		info, err = s.verify(r, at, name, asked.secret)
		if err != nil {
			return err
		}
	}
	token, err := s.describeSession(r.Context(), info)
	if err != nil {
		return err
	}
	if !isScopeOf(asked.scope, token) {
		// In another project, a controller would not find its servers, and would take them to be gone.
		return refusal.New(http.StatusForbidden, fault.NotAllowed,
			"the login asks for another scope than the placeholder's one project; correct the project and its domain")
	}
	writePlaceholderToken(w, r, http.StatusCreated, asked.secret, token)
	return nil
}

// answerAboutToken answers a request to validate or to revoke a placeholder token.
func (s *server) answerAboutToken(w http.ResponseWriter, r *http.Request, at protocol.Host, secret string) error {
	info, err := s.verify(r, at, "", secret)
	if err != nil {
		return err
	}
	switch r.Method {
	case http.MethodDelete: // Other clients have the same token, and share the broker's session. So nothing ends.
		w.WriteHeader(http.StatusNoContent)
		return nil
	case http.MethodGet, http.MethodHead:
		token, err := s.describeSession(r.Context(), info)
		if err != nil {
			return err
		}
		writePlaceholderToken(w, r, http.StatusOK, secret, token)
		return nil
	}
	return refusal.Malformed("a token can be validated with GET or HEAD, and revoked with DELETE")
}

// verify returns the Credential of a placeholder, if the request is for that Credential's own Keystone.
func (s *server) verify(r *http.Request, at protocol.Host, name, secret string) (*pb.CredentialInfo, error) {
	id, found := placeholder.Find(secret)
	if !found {
		return nil, errHalfPlaceholder
	}
	url := at.Origin.String() + strings.TrimSuffix(r.URL.EscapedPath(), "/")
	info, err := s.CheckLogin(r.Context(), id, url, name, secret)
	if err != nil {
		return nil, err
	}
	if url != info.GetOpenstackAuthUrl()+"/auth/tokens" {
		return nil, refusal.New(http.StatusForbidden, fault.EndpointNotPaired,
			"this placeholder logs in at "+info.GetOpenstackAuthUrl()+"; make that the identity endpoint")
	}
	return info, nil
}

func writePlaceholderToken(w http.ResponseWriter, r *http.Request, status int, secret string, token map[string]any) {
	if r.URL.Query().Has("nocatalog") {
		delete(token, "catalog")
	}
	w.Header().Set(subjectTokenHeader, secret)
	protocol.WriteJSON(w, status, map[string]any{"token": token})
}

func serving(serve func(http.ResponseWriter, *http.Request) error) (protocol.Handler, bool) {
	return protocol.Handler{Serve: serve, WriteError: writeSurvivableError}, true
}

func refusing(err error) (protocol.Handler, bool) {
	return serving(func(http.ResponseWriter, *http.Request) error { return err })
}
