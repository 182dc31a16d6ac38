package apitoken

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/placeholder"
)

func (m *minter) Placeholder(p placeholder.Placeholder, _ func() (root.Root, error)) (map[string]string, error) {
	return map[string]string{token.Name: p.Secret().Reveal()}, nil
}

func (m *minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	sent, ok := provider.BearerToken(proof.Header)
	return ok && m.doc.Spec.HTTP.Auth == "bearer" && p.HasSecret(sent)
}
