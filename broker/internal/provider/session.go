package provider

import (
	"net/http"
	"sync"
	"time"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/secret"
)

// MaxLife bounds the life of a session. A revocation looks for leases only about that far back.
const MaxLife = 24 * time.Hour

// A Session is a short-lived credential. Once it is minted, only what its State points to may change.
type Session struct {
	// KeyID and Name find the session in the cloud's own logs. Neither is secret.
	KeyID, Name string
	// Principal is what a policy can deny the session by. Only a Denier's have one.
	Principal string
	// MintedBefore is a time at most a second after the reply, by the cloud's
	// clock. Only a Denier need set it.
	MintedBefore time.Time
	Expires      time.Time
	// Warning says how the session differs from what the document asks for.
	Warning string
	// TokenPercent says how full the session's token is, if the cloud limits its size.
	TokenPercent int32

	// Header is for a Relayer that uses HeaderAuth.
	Header *Header
	// Transport, if set, carries this session's relayed calls in place of its Relayer's.
	Transport http.RoundTripper
	// State is for a Relayer that keeps more, such as a signing key or cookies.
	// It must be safe for concurrent use, and hold each secret as a secret.Value.
	State any
	// Description is JSON that says what the session is, and holds no secret.
	Description []byte

	AWS       *AWS
	OpenStack *OpenStack
	Azure     *Azure
	GCP       *GCP
}

// A Header is how a relayed request carries its session.
type Header struct {
	Name  string
	Value secret.Value
	// Secrets are masked in replies.
	Secrets []secret.Value

	once    sync.Once
	matcher *mask.Matcher
}

// MatcherOf returns what finds a Header's Secrets. It is built for a session's first request, and serves all of them.
func MatcherOf(h *Header) *mask.Matcher {
	h.once.Do(func() { h.matcher = mask.New(h.Secrets...) })
	return h.matcher
}

// AWS is the rest of an STS session.
type AWS struct {
	SecretAccessKey, SessionToken secret.Value
	ARN, UserID                   string
	// Regions has the region to use with each of the Credential's endpoints, in their order.
	Regions []string
}

// OpenStack is the rest of a Keystone session.
type OpenStack struct {
	Token             secret.Value
	ProjectID, UserID string
	// Catalog has only paired endpoints.
	Catalog []CatalogEndpoint
	// Identity has every URL of Keystone that the whole catalog names. Callers do not see it.
	Identity []endpoint.URL
}

// Azure is the rest of a token for one resource.
type Azure struct {
	Token                              secret.Value
	TenantID, ClientID, SubscriptionID string
}

// GCP is the rest of a Google Cloud token.
type GCP struct {
	Token                     secret.Value
	ServiceAccount, ProjectID string
}

// A CatalogEndpoint is one URL of one service.
type CatalogEndpoint struct{ Type, Name, Interface, Region, URL string }
