// Package oauth is shared by the protocols that hand out OAuth access tokens.
package oauth

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/feed"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Timeout is how long a request waits for the broker before it is told to try again.
const Timeout = 3 * time.Second

// ChangedCloud refuses a request whose Credential gave a token of another provider's.
var ChangedCloud = refusal.NotAllowed("the Credential is now for another cloud; restart the agent")

// Token returns an access token of one of a provider's Credentials, for the endpoint that resource names.
// An empty resource stands for the Credential's first endpoint.
func Token(ctx context.Context, s protocol.Services, provider, resource string) (*client.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	infos, err := s.Inventory.Find(ctx, provider)
	if err != nil {
		return nil, err
	}
	if clean, err := endpoint.Parse(resource); err == nil {
		resource = clean.String()
	}
	var paired []*pb.CredentialInfo
	for _, info := range HandedOut(infos) {
		if resource == "" || slices.Contains(info.GetEndpoints(), resource) {
			paired = append(paired, info)
		}
	}
	if len(paired) == 0 && len(infos) > 0 { // The refusal is to be the broker's own, and in its audit log.
		return s.Broker.Issue(ctx, infos[0].GetName(), cmp.Or(resource, infos[0].GetEndpoints()[0]))
	}
	info, err := s.Inventory.Choose(paired)
	if err != nil {
		return nil, err
	}
	return s.Feeds.Get(ctx, feed.Target{Name: info.GetName(), Endpoint: cmp.Or(resource, info.GetEndpoints()[0])})
}

// HandedOut leaves out the Credentials that are only relayed, since the broker gives no token for those.
func HandedOut(credentials []*pb.CredentialInfo) []*pb.CredentialInfo {
	return slices.DeleteFunc(slices.Clone(credentials), (*pb.CredentialInfo).GetRelayOnly)
}

// Prefetch returns the first endpoint of each Credential, which is the one that controllers usually ask for.
func Prefetch(credentials []*pb.CredentialInfo) []feed.Target {
	var targets []feed.Target
	for _, info := range HandedOut(credentials) {
		targets = append(targets, feed.Target{Name: info.GetName(), Endpoint: info.GetEndpoints()[0]})
	}
	return targets
}

// ExpiresIn returns the seconds after which a client is to ask for a token again.
func ExpiresIn(c *client.Credential) int { return int(time.Until(c.SDKExpiry()).Seconds()) }

// WriteError writes the fields of RFC 6749, and the one that Azure's managed identity adds.
func WriteError(w http.ResponseWriter, refused refusal.Error) {
	protocol.WriteJSON(w, refused.Status, map[string]any{
		"error": strings.ToLower(refused.Reason), "error_description": refused.Message, "message": refused.Message,
	})
}
