package openstack

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// identityTag stands for the Credential's authURL without its /v3.
const identityTag = "identity"

var versionPath = regexp.MustCompile(`(/v[0-9.]+)?/?$`)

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

// linkAtAgent turns a link to one of the cloud's origins into one at the agent. It leaves any other as it is.
func (c cloud) linkAtAgent(link string) string {
	origin, rest := relay.SplitLink(link)
	if slices.Contains(relay.Origins(c.CredentialInfo), origin) {
		return c.base + "/" + tagOf(origin) + rest
	}
	return link
}

// destination is the reverse of linkAtAgent.
func (c cloud) destination(tag, path string) (relay.Destination, error) {
	if tag == identityTag {
		origin, prefix := relay.SplitLink(strings.TrimSuffix(c.GetOpenstackAuthUrl(), "/v3"))
		return relay.Destination{Origin: origin.String(), Path: prefix + path, RewriteLink: c.linkAtAgent}, nil
	}
	for _, origin := range relay.Origins(c.CredentialInfo) {
		if tagOf(origin) == tag {
			return relay.Destination{Origin: origin.String(), Path: path, RewriteLink: c.linkAtAgent}, nil
		}
	}
	return relay.Destination{}, refusal.New(http.StatusUnauthorized, fault.EndpointNotPaired,
		"the path is for no endpoint that is paired now; log in again")
}

// hasVersionsAt reports whether a destination is a paired endpoint, or one version under it.
func (c cloud) hasVersionsAt(to relay.Destination) bool {
	url := to.Origin + strings.TrimSuffix(to.Path, "/")
	return slices.Contains(c.GetEndpoints(), url) ||
		slices.Contains(c.GetEndpoints(), versionPath.ReplaceAllString(url, "")) ||
		url == c.GetOpenstackAuthUrl()
}
