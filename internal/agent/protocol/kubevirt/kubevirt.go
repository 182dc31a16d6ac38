// Package kubevirt relays calls to a KubeVirt cluster's Kubernetes API that have a placeholder for their token.
// It works only by interception.
package kubevirt

import (
	"context"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// Definition describes this protocol to the agent.
var Definition = protocol.Definition{
	Provider: "kubevirt",
	New:      func(services protocol.Services) protocol.Protocol { return &server{services} },
}

type server struct{ protocol.Services }

var _ protocol.Interceptor = (*server)(nil)

func (*server) Routes() []protocol.Route { return nil }

func (*server) Plan([]*pb.CredentialInfo) protocol.Plan { return protocol.Plan{} }

func (*server) SetUp(context.Context, *protocol.Command) error { return nil }

func (s *server) Intercept(r *http.Request, at protocol.Host) (protocol.Handler, bool) {
	id, found := placeholder.Find(strings.Join(r.Header.Values("Authorization"), " "))
	if !found {
		return protocol.Handler{}, false
	}
	serve := func(w http.ResponseWriter, r *http.Request) error {
		return s.Relay.ByPlaceholder(w, r, wire.Placeholder{ID: id}, at.Destination(r))
	}
	if strings.HasSuffix(r.URL.Path, "/api") || strings.HasSuffix(r.URL.Path, "/apis") {
		return protocol.Handler{Serve: serve, WriteError: writeDiscoveryError}, true
	}
	return protocol.Handler{Serve: serve, WriteError: writeStatus}, true
}

// writeStatus gives a refusal as the API server would. It is never a 404, which clients take for a VM that is gone.
func writeStatus(w http.ResponseWriter, refused refusal.Error) {
	if refused.NeedsOperator() {
		refused.Status = http.StatusForbidden
	}
	protocol.WriteJSON(w, refused.Status, map[string]any{
		"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": refused.Status, "message": refused.Message,
	})
}

// writeDiscoveryError is for a client's first calls.
// There, client-go shows only a body of plain text, and not with a 503.
func writeDiscoveryError(w http.ResponseWriter, refused refusal.Error) {
	status := http.StatusBadGateway
	if refused.NeedsOperator() {
		status = http.StatusForbidden
	}
	http.Error(w, refused.Message, status)
}
