package google

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
)

// loginTimeout is how long a login waits for the broker, before the agent answers it unchecked.
const loginTimeout = 2 * time.Second

var (
	// takesTokenInBody matches the paths of Google's OAuth endpoints. No other request's body is read.
	takesTokenInBody = regexp.MustCompile(`^(/(o/)?oauth2)?(/v\d\w*)?/(token|tokeninfo|revoke)$`)
	// jwtPart matches a JWT's header or its claims, since eyJ and ewo are how a JSON object begins in base64.
	jwtPart = regexp.MustCompile(`e(yJ|wo)[\w-]+`)

	errPartOfPlaceholder = refusal.NotAllowed(
		"the request has only a part of a placeholder, or has it elsewhere than in a JWT bearer grant or a bearer " +
			"token; use the placeholder key whole and unchanged")
)

var _ protocol.Interceptor = (*server)(nil)

// Intercept takes the requests that have a JWT of a placeholder key.
func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	if takesTokenInBody.MatchString(r.URL.Path) {
		body, whole := protocol.Peek(r, protocol.MaxBody)
		if _, found := findPlaceholder(string(body)); found {
			serve := func(w http.ResponseWriter, r *http.Request) error { return s.serveLogin(w, r, body, whole) }
			return protocol.Handler{Serve: serve, WriteError: writeLoginError}, true
		}
	}
	id, inHeader := findPlaceholder(strings.Join(r.Header.Values("Authorization"), " "))
	_, inQuery := findInJWTs(r.URL.RawQuery)
	if !inHeader && !inQuery {
		return protocol.Handler{}, false
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		if id == "" || inQuery {
			return errPartOfPlaceholder
		}
		return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
	}
	writeError := func(w http.ResponseWriter, refused refusal.Error) { writeAPIError(w, r, refused) }
	return protocol.Handler{Serve: serve, WriteError: writeError}, true
}

// serveLogin returns the client's own assertion as its access token, and the broker verifies that with each call.
// So a login needs nothing from the broker, and succeeds during an outage. The check only makes a wrong key fail early.
func (s *server) serveLogin(w http.ResponseWriter, r *http.Request, body []byte, whole bool) error {
	form, err := url.ParseQuery(string(body))
	if err != nil || !whole || r.Method != http.MethodPost || form.Get("grant_type") != assertionGrant ||
		len(form["assertion"]) != 1 {
		return errPartOfPlaceholder
	}
	assertion := form.Get("assertion")
	var claims jwt.RegisteredClaims
	_, _, err = jwt.NewParser().ParseUnverified(assertion, &claims)
	id, found := placeholder.Find(claims.Issuer)
	if err != nil || !found || claims.ExpiresAt == nil {
		return errPartOfPlaceholder
	}

	ctx, cancel := context.WithTimeout(r.Context(), loginTimeout)
	defer cancel()
	_, err = s.CheckLogin(ctx, id, googlename.TokenURL, "", assertion)
	if err != nil && refusal.From(err).Reason == string(fault.NotAllowed) {
		return err
	}

	// To Google's libraries, a token that expires in no time never expires.
	expiresIn := max(1, int(time.Until(claims.ExpiresAt.Time).Seconds()))
	writeToken(w, assertion, expiresIn)
	return nil
}

// findPlaceholder looks at a text both as it is and inside its JWTs. The id is empty if only a key id was found.
func findPlaceholder(text string) (id string, found bool) {
	if id, found := findInJWTs(text); found {
		return id, true
	}
	return placeholder.Find(text)
}

// findInJWTs does not parse them, so that it also finds the placeholder in a damaged one.
func findInJWTs(text string) (id string, found bool) {
	for _, part := range jwtPart.FindAllString(text, -1) {
		decoded, _ := base64.RawURLEncoding.DecodeString(part) // With an error, this is what came before it.
		if id, ok := placeholder.Find(string(decoded)); ok {
			return id, true
		}
		found = found || strings.Contains(string(decoded), googlename.PlaceholderKeyIDPrefix)
	}
	return "", found
}
