package provider

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

// A PlaceholderOwner is a Relayer whose clients can be given a placeholder in place of the root.
type PlaceholderOwner interface {
	// Placeholder returns the values to give a platform, by the names of the root's fields. It calls readRoot only for
	// the root's form and for what stays real, such as a project. No other value may depend on the root.
	Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error)
	// VerifyRequest reports whether a request carries every part of the placeholder, or is signed with it, in the place
	// where the cloud's protocol has its credential. It is called only for a caller that the Credential lists.
	VerifyRequest(p placeholder.Placeholder, proof Proof) bool
}

// A Proof is a request as the client sent it, before anything is decided about it.
type Proof struct {
	Method, URL string
	// Header still has the client's credential. It must not be changed.
	Header http.Header
	// Length is the body's, or -1 if it is not known.
	Length int64
	// BodySHA256 is in hexadecimal, and is the agent's word. It is empty unless the protocol signs bodies.
	BodySHA256 string
}

// A Verifier is one call's. The server has a request verified to find whose share it uses, and again to serve it.
// The Verifier remembers a success, so that a signature is checked once.
type Verifier struct {
	placeholder placeholder.Placeholder
	proof       *Proof
}

// Verify is the owner's VerifyRequest.
func (v *Verifier) Verify(owner PlaceholderOwner, p placeholder.Placeholder, proof Proof) bool {
	if v.proof != nil && v.placeholder == p && v.proof.equals(proof) {
		return true
	}
	if !owner.VerifyRequest(p, proof) {
		return false
	}
	v.placeholder, v.proof = p, &proof
	return true
}

func (p Proof) equals(other Proof) bool {
	return p.Method == other.Method && p.URL == other.URL && p.Length == other.Length &&
		p.BodySHA256 == other.BodySHA256 && maps.EqualFunc(p.Header, other.Header, slices.Equal)
}

// A LoginOwner is a PlaceholderOwner whose clients log in for a token. The agent answers that login.
type LoginOwner interface {
	// LoginURL returns where clients log in. The agent intercepts its host, whether or not that is paired.
	LoginURL() endpoint.URL
	// VerifyLogin reports whether a login has every part of the placeholder.
	// The name is that of the user or the client, and is empty for a login that has none.
	VerifyLogin(p placeholder.Placeholder, name string, proof secret.Value) bool
}

// A RoleSwitcher is a PlaceholderOwner whose clients can take on further roles, each with sessions of its own.
// Those sessions are only ever relayed with.
type RoleSwitcher interface {
	// SwitchRole returns the role that a request acts in, and the Minter of that role, which is a Relayer.
	// The role is empty if the Credential's usual session serves the request. VerifyRequest has passed the header.
	SwitchRole(verified http.Header) (role string, _ Minter, _ error)
}

// BearerToken returns the token in a request's one Authorization header.
func BearerToken(header http.Header) (token string, ok bool) {
	values := header.Values("Authorization")
	if len(values) != 1 {
		return "", false
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	return token, strings.EqualFold(scheme, "Bearer")
}
