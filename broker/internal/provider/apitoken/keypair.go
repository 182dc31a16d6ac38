package apitoken

import (
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/placeholder"
)

var (
	// Clients demand an access key, and never send it.
	accessKey = root.Field{Name: "ACCESS_KEY", Optional: true}
	secretKey = root.Field{Name: "SECRET_KEY", GuessableBelow: 32, Variables: []string{"TOKEN"}}

	keyPairFields = root.Declared("scaleway", accessKey, secretKey)
)

// A keyPairMinter is for a known API whose root is an access key and a secret key.
type keyPairMinter struct{ knownMinter }

func (keyPairMinter) Fields() []root.Field { return keyPairFields }

func (keyPairMinter) Placeholder(p placeholder.Placeholder, _ func() (root.Root, error)) (map[string]string, error) {
	return map[string]string{accessKey.Name: p.AccessKey(), secretKey.Name: p.UUID().Reveal()}, nil
}

func (m keyPairMinter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	values := proof.Header.Values(m.api.Header)
	return len(values) == 1 && p.HasUUID(values[0])
}
