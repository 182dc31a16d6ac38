package protocol

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// An Interceptor is a Protocol that answers at its cloud's real host names, for the broker's placeholders.
type Interceptor interface {
	// Intercept returns the Handler for a request that carries one of its placeholders, or a part of one.
	// For any other request it reports false, and leaves the request as it was.
	Intercept(r *http.Request, at Host) (Handler, bool)
}

// InterceptOnly completes an Interceptor that embeds it, if that has no preset.
type InterceptOnly struct{}

// Routes returns none.
func (InterceptOnly) Routes() []Route { return nil }

// Plan only counts the Credentials.
func (InterceptOnly) Plan(credentials []*pb.CredentialInfo) Plan {
	return Plan{Relayed: len(credentials)}
}

// SetUp changes nothing.
func (InterceptOnly) SetUp(context.Context, *Command) error { return nil }

// A Host is an origin that is paired with some of the caller's Credentials.
type Host struct {
	// Origin has no path. The agent has checked that a request's Host header names it.
	Origin endpoint.URL
	// Providers are those of the Credentials. Only their protocols are asked.
	Providers []string
	// LoginURLs are the URLs at this origin under which clients log in.
	LoginURLs []string
	// TokenHeaders are the headers in which the clients of http Credentials send their tokens.
	TokenHeaders []string
}

// Destination returns where a request at this host is meant to go.
func (h Host) Destination(r *http.Request) relay.Destination {
	return relay.Destination{Origin: h.Origin.String(), Path: r.URL.EscapedPath()}
}

// Peek returns up to limit bytes of a request's body, and leaves the body to be read again from its start.
// It also reports whether that is the whole body.
func Peek(r *http.Request, limit int64) (start []byte, whole bool) {
	start, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}
	size := int64(len(start))
	return start[:min(size, limit)], err == nil && size <= limit
}

// CheckLogin has the broker verify a login with a placeholder at a URL, and returns the placeholder's Credential.
func (s Services) CheckLogin(ctx context.Context, id, url, name, secret string) (*pb.CredentialInfo, error) {
	reply, err := pb.NewCredentialServiceClient(s.Broker.Conn()).CheckLogin(ctx, &pb.CheckLoginRequest{
		PlaceholderId: id, Url: url, Name: []byte(name), Secret: []byte(secret),
	})
	return reply.GetCredential(), err
}
