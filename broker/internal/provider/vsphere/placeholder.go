package vsphere

import (
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

// userOf returns a placeholder's user. It has a domain, since the CSI driver demands one.
func userOf(p placeholder.Placeholder, isInfra bool) string {
	if isInfra {
		return p.Name() + "-infra@credbroker.invalid"
	}
	return p.Name() + "@credbroker.invalid"
}

func (*minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	r, err := readRoot()
	if err != nil {
		return nil, err
	}
	values := map[string]string{username.Name: userOf(p, false), password.Name: p.Secret().Reveal()}
	if hasInfraUser(r) {
		values[infraUsername.Name], values[infraPassword.Name] = userOf(p, true), p.Second().Secret().Reveal()
	}
	return values, nil
}

func (m *minter) LoginURL() endpoint.URL { return m.vcenter }

// VerifyLogin takes a session with no name, as at a logout.
func (*minter) VerifyLogin(p placeholder.Placeholder, name string, proof secret.Value) bool {
	_, ok := verify(p, proof.Reveal())
	return ok && (name == "" || name == userOf(p, placeholder.IsSecond(proof.Reveal())))
}

// VerifyRequest refuses a placeholder for the other API beside the one that counts, if it is the other user's.
func (*minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	target, err := endpoint.ParseTarget(proof.URL)
	tokens := vimsoap.Tokens(proof.Header, target.Path())
	if err != nil || len(tokens) != 1 {
		return false
	}
	_, ok := verify(p, tokens[0])
	return ok && claimsInfra(proof.Header) == placeholder.IsSecond(tokens[0])
}

// verify returns the name of the login that a session is from.
func verify(p placeholder.Placeholder, token string) (login string, ok bool) {
	if placeholder.IsSecond(token) {
		p = p.Second()
	}
	return p.VerifyLoginToken(token)
}

// claimsInfra reports whether a request's session for either API looks like the second user's.
func claimsInfra(header http.Header) bool {
	tokens := slices.Concat(vimsoap.Tokens(header, "/sdk"), vimsoap.Tokens(header, "/rest/"))
	return slices.ContainsFunc(tokens, func(token string) bool {
		return placeholder.HoldsSecret(token) && placeholder.IsSecond(token)
	})
}

func (m *minter) SwitchRole(verified http.Header) (string, provider.Minter, error) {
	if !claimsInfra(verified) {
		return "", nil, nil
	}
	infra := *m
	infra.isInfra = true
	return "infra", &infra, nil
}

// loginOf tells apart the clients of one caller. It is empty for a caller that has named the Credential.
func loginOf(call *provider.Call) string {
	for _, token := range vimsoap.Tokens(call.Received, "/sdk") {
		if login, ok := verify(call.Placeholder, token); ok {
			return login
		}
	}
	return ""
}
