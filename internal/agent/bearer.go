package agent

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const bearerPatience = 3 * time.Second

// bearer returns an access token of one of the Credentials that pick finds. An empty url stands for its first endpoint.
func (a *Agent) bearer(ctx context.Context, pick func(*catalog) []*pb.CredentialInfo, url string) (*client.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, bearerPatience)
	defer cancel()
	infos, err := a.listedAs(ctx, pick)
	if err != nil {
		return nil, err
	}
	if clean, err := endpoint.Parse(url); err == nil {
		url = clean.String()
	}
	paired := slices.DeleteFunc(slices.Clone(infos), func(info *pb.CredentialInfo) bool { return url != "" && !slices.Contains(info.GetEndpoints(), url) })
	if len(paired) == 0 && len(infos) > 0 { // The refusal is to be the broker's own, and in its audit log.
		return a.broker.Issue(ctx, infos[0].GetName(), url)
	}
	info, err := a.first(paired)
	if err != nil {
		return nil, err
	} else if url == "" {
		url = info.GetEndpoints()[0]
	}
	return a.feed(target{info.GetName(), url}).get(ctx)
}

var changedCloud = refusal{forbidden, string(fault.NotAllowed), "the Credential is now for another cloud; restart the agent", ""}

func secondsLeft(c *client.Credential) int { return int(time.Until(c.SDKExpiry()).Seconds()) }

// writeOAuthError has the fields of RFC 6749, and the one that Azure's managed identity adds.
func writeOAuthError(w http.ResponseWriter, r refusal) {
	writeJSON(w, r.status, map[string]any{"error": strings.ToLower(r.reason), "error_description": r.message, "message": r.message})
}
