package azure

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// loginTimeout leaves machine-controller's webhook, which has 10 seconds, the time to say why it failed.
	loginTimeout = 5 * time.Second
	// statedLife only tells a client when to log in again. The broker decides on each call by itself.
	statedLife = time.Hour
)

// tokenPath matches both versions of the token endpoint, for any Entra tenant and for AD FS.
var tokenPath = regexp.MustCompile(`(?i)^(/adfs)?/[^/]+/oauth2/(v2\.0/)?token/?$`)

var errHalfPlaceholder = refusal.Unauthorized("the login has only a part of a placeholder, or more than one client; " +
	"give a Machine both a clientID and a clientSecret of its own, or neither")

// A login is what a request at Entra ID says of its client.
type login struct {
	form url.Values
	// readable says that form is the whole body.
	readable bool
	// clientIDs and secrets are from the form, the query and basic authentication. Neither has a value twice.
	clientIDs, secrets []string
}

// readLogin leaves the body to be read again.
func readLogin(r *http.Request) login {
	body, whole := protocol.Peek(r, protocol.MaxBody)
	form, err := url.ParseQuery(string(body))
	query := r.URL.Query()
	clientIDs := slices.Concat(form["client_id"], query["client_id"])
	secrets := slices.Concat(form["client_secret"], query["client_secret"])
	if user, password, ok := r.BasicAuth(); ok {
		clientIDs = append(clientIDs, unescape(user))
		secrets = append(secrets, unescape(password))
	}
	return login{
		form: form, readable: whole && err == nil,
		clientIDs: slices.Compact(clientIDs), secrets: slices.Compact(secrets),
	}
}

// unescape undoes the escaping that OAuth asks for in basic authentication, and that many clients leave out.
func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

func (l login) hasPlaceholder() bool {
	_, found := placeholder.Find(strings.Join(slices.Concat(l.clientIDs, l.secrets), " "))
	return found || slices.ContainsFunc(l.clientIDs, azurename.IsPlaceholderClientID)
}

// answerLogin gives the placeholder's secret back as the token, once the broker has verified the login.
func (s *server) answerLogin(w http.ResponseWriter, r *http.Request, at protocol.Host, l login) error {
	if len(l.clientIDs) != 1 || len(l.secrets) != 1 {
		return errHalfPlaceholder
	}
	clientID, secret := l.clientIDs[0], l.secrets[0]
	id, found := placeholder.Find(secret)
	if !found || !azurename.IsPlaceholderClientID(clientID) {
		return errHalfPlaceholder
	}
	format, err := l.format(r)
	if err != nil {
		return err
	}
	resource, err := oneResource(format.resources(l.form))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(r.Context(), loginTimeout)
	defer cancel()
	credential, err := s.CheckLogin(ctx, id, at.Origin.String(), clientID, secret)
	if err != nil {
		return err
	}
	// A client would take a token for any other resource to a host at which the agent may not answer.
	wanted, err := endpoint.Parse(endpointOf(resource, credential))
	if err != nil || !slices.Contains(credential.GetEndpoints(), wanted.String()) {
		return refusal.New(http.StatusForbidden, fault.EndpointNotPaired, "the resource "+printable.Clip(resource, 200)+
			" is not among the Credential's endpoints; ask the platform's operator")
	}
	format.write(w, secret, resource, time.Now().Add(statedLife))
	return nil
}

// format returns the version of the token endpoint, or the refusal for a request that the agent does not answer.
func (l login) format(r *http.Request) (tokenFormat, error) {
	switch {
	case !l.readable:
		return 0, refusal.Malformed("the login is no form, or is over the limit of %d KiB", protocol.MaxBody>>10)
	case !tokenPath.MatchString(r.URL.Path), r.Method != http.MethodPost,
		l.form.Get("grant_type") != "client_credentials":
		return 0, refusal.Malformed("a placeholder is only for the client credentials grant, at a tenant's token endpoint")
	}
	return formatOf(r.URL.Path, l.form), nil
}
