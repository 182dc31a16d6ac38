package apitoken

import (
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/placeholder"
)

var _ provider.PlaceholderOwner = (*minter)(nil)

// Placeholder reads the root only for basic authentication, to fill the same fields as the root does.
func (m *minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	name, secret := p.Name(), p.Secret().Reveal()
	if m.doc.Spec.HTTP.Auth != "basic" {
		return map[string]string{token.Name: secret}, nil
	}
	r, err := readRoot()
	if err != nil {
		return nil, err
	}
	switch {
	case !r.Get(password).Empty():
		return map[string]string{username.Name: name, password.Name: secret}, nil
	case !r.Get(username).Empty():
		return map[string]string{username.Name: name, pair.Name: secret}, nil
	case strings.Contains(r.Get(pair).Reveal(), ":"):
		return map[string]string{pair.Name: name + ":" + secret}, nil
	default:
		return map[string]string{pair.Name: secret}, nil
	}
}

// VerifyRequest wants the placeholder in the Credential's own header, exactly where Mint puts the root.
func (m *minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	spec := m.doc.Spec.HTTP
	values := proof.Header.Values(spec.HeaderName())
	if len(values) != 1 {
		return false
	}
	switch {
	case spec.Auth == "basic":
		return verifyBasic(p, proof.Header)
	case spec.Auth == "bearer":
		return verifyAfterScheme(p, "Bearer", values[0])
	case spec.Scheme != "":
		return verifyAfterScheme(p, spec.Scheme, values[0])
	default:
		return p.HasSecret(values[0])
	}
}

func verifyAfterScheme(p placeholder.Placeholder, scheme, value string) bool {
	sentScheme, sent, _ := strings.Cut(value, " ")
	return strings.EqualFold(sentScheme, scheme) && p.HasSecret(sent)
}

func verifyBasic(p placeholder.Placeholder, header http.Header) bool {
	user, pass, _ := (&http.Request{Header: header}).BasicAuth()
	if pass == "" { // A key stands alone as the user name.
		return p.HasSecret(user)
	}
	return user == p.Name() && p.HasSecret(pass)
}
