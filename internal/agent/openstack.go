package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	openStackPath = "/openstack/"
	// identityTag stands for the Credential's authURL without its /v3.
	identityTag = "identity"
	// A steered controller posts these two to the tenant's server, so the path is the guard.
	openStackUser, openStackPassword = "credbroker", "credbroker-placeholder"
	tokenPrefix                      = "credbroker-placeholder-"
)

var (
	unauthorized = refusal{class{http.StatusUnauthorized, ""}, wrongPlaceholder.reason, wrongPlaceholder.message, ""}
	versionPath  = regexp.MustCompile(`(/v[0-9.]+)?/?$`)
)

// The domain and the project are only there because clients demand them.
func (a *Agent) openStackVariables(url string) []string {
	return []string{
		"OS_AUTH_URL=" + url + openStackPath + a.openStackKey() + "/" + identityTag + "/v3", "OS_IDENTITY_API_VERSION=3",
		"OS_USERNAME=" + openStackUser, "OS_PASSWORD=" + openStackPassword,
		"OS_DOMAIN_NAME=Default", "OS_USER_DOMAIN_NAME=Default", "OS_PROJECT_DOMAIN_NAME=Default", "OS_PROJECT_NAME=credbroker", "OS_TENANT_NAME=credbroker",
	}
}

// A cloud is one OpenStack Credential, as a controller sees it at BASE/TAG/PATH.
type cloud struct {
	*pb.CredentialInfo
	base string
}

// tagOf has no "v", since clients take a v and a digit anywhere in a path for a version.
func tagOf(origin endpoint.URL) string {
	sum := sha256.Sum256([]byte(origin.String()))
	return hex.EncodeToString(sum[:8])
}

func (c cloud) local(link string) string {
	if origin, rest := splitLink(link); slices.Contains(originsOf(c.CredentialInfo), origin) {
		return c.base + "/" + tagOf(origin) + rest
	}
	return link
}

func (c cloud) route(tag, path string) (route, bool) {
	if tag == identityTag {
		origin, below := splitLink(strings.TrimSuffix(c.GetOpenstackAuthUrl(), "/v3"))
		return route{origin.String(), below + path, c.local}, true
	}
	for _, origin := range originsOf(c.CredentialInfo) {
		if tagOf(origin) == tag {
			return route{origin.String(), path, c.local}, true
		}
	}
	return route{}, false
}

// hasVersionsAt reports whether a route is a paired endpoint, or one version under it.
func (c cloud) hasVersionsAt(t route) bool {
	url := t.origin + strings.TrimSuffix(t.path, "/")
	return slices.Contains(c.GetEndpoints(), url) || slices.Contains(c.GetEndpoints(), versionPath.ReplaceAllString(url, "")) || url == c.GetOpenstackAuthUrl()
}

// openStackKey is never the placeholder itself, since a controller's errors show a tenant its URLs.
func (a *Agent) openStackKey() string {
	return cmp.Or(a.PodKey.Reveal(), a.derived("openstack")[:32])
}

func (a *Agent) serveOpenStack(w http.ResponseWriter, r *http.Request) error {
	key, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), openStackPath), "/")
	if !same(key, a.openStackKey()) {
		return wrongPlaceholder
	}
	infos, err := a.listedAs(r.Context(), func(c *catalog) []*pb.CredentialInfo { return c.openStack })
	if err != nil {
		return err
	}
	info, err := a.first(infos)
	if err != nil {
		return err
	}
	c := cloud{info, "http://" + r.Host + openStackPath + key}
	tag, _, _ := strings.Cut(rest, "/")
	t, ok := c.route(tag, rest[len(tag):])
	if !ok {
		return refusal{unauthorized.class, "ENDPOINT_NOT_PAIRED", "the path is for no endpoint that is paired now; log in again", ""}
	}

	token, isTokens := r.Header.Get("X-Auth-Token"), strings.TrimSuffix(t.origin+t.path, "/") == info.GetOpenstackAuthUrl()+"/auth/tokens"
	switch own := same(token, a.placeholderToken()); {
	case isTokens && r.Method == http.MethodPost:
		return a.logIn(w, r, c, t)
	case isTokens && r.Method == http.MethodGet && own && same(r.Header.Get("X-Subject-Token"), token):
		return a.describe(w, r, c, http.StatusOK)
	case own && strings.TrimSuffix(t.origin+t.path, "/") == info.GetOpenstackAuthUrl()+"/auth/catalog":
		return a.listCatalog(w, r, c)
	case own, token == "" && r.Method == http.MethodGet && c.hasVersionsAt(t): // Clients look for versions before they log in.
		r.Header.Del("X-Auth-Token")
		return a.relay(w, r, info.GetName(), t)
	case token == "", strings.HasPrefix(token, tokenPrefix):
		return unauthorized
	}
	return sendAway(w, r, t)
}

func (a *Agent) placeholderToken() string { return tokenPrefix + a.derived("openstack token")[:32] }

// sendAway points a tenant's own login or token at the cloud, where it went before there was an agent.
func sendAway(w http.ResponseWriter, r *http.Request, t route) error {
	to, err := t.url(r)
	if err == nil {
		w.Header().Set("Location", to.String())
		w.WriteHeader(http.StatusTemporaryRedirect)
	}
	return err
}

func writeOpenStackError(w http.ResponseWriter, r refusal) {
	writeJSON(w, r.status, map[string]any{"error": map[string]any{"code": r.status, "title": http.StatusText(r.status), "message": r.message}})
}
