// Package placeholder derives the values that a platform holds in place of a root, and recognizes them.
//
// Only the broker has the key, and so only it can derive or verify a placeholder. The agent uses [Find].
// Platforms store these values, so neither their derivation nor their forms may ever change.
package placeholder

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base32"
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

// These begin the three forms that carry an id.
const (
	secretPrefix = "credbroker"
	namePrefix   = "credbroker-"
	keyIDPrefix  = "CRBK"
)

const (
	idLength     = 16
	secretLength = 64 // Hetzner's clients demand exactly this.
)

var letters = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// A Placeholder belongs to one Credential. It does not depend on the root. The zero Placeholder matches nothing.
type Placeholder struct {
	// id is kept, since every request needs it. As a secret.Value it stays out of logs.
	seed, id secret.Value
	isSecond bool
}

// New derives one version of a Credential's placeholder. The tenant is part of it, so that a name which
// passes to another tenant is not opened by the first tenant's placeholder.
func New(key secret.Value, tenant, credential string, version int) Placeholder {
	purpose := fmt.Sprintf("credbroker placeholder %q %q %d", tenant, credential, version)
	seed := must(hkdf.Key(sha256.New, []byte(key.Reveal()), nil, purpose, sha256.Size))
	p := Placeholder{seed: secret.New(string(seed))}
	p.id = secret.New(p.ID())
	return p
}

// IsZero reports whether p is the zero Placeholder.
func (p Placeholder) IsZero() bool { return p.seed.Empty() }

// Derive returns up to 8,160 secret bytes, for a part of the placeholder that only one cloud has.
// The bytes for one purpose say nothing about those for another.
func (p Placeholder) Derive(purpose string, size int) []byte {
	return must(hkdf.Expand(sha256.New, []byte(p.seed.Reveal()), purpose, size))
}

// text is Derive, in lower-case letters and digits.
func (p Placeholder) text(purpose string, length int) string {
	return letters.EncodeToString(p.Derive(purpose, length))[:length]
}

// ID finds the Credential, and proves nothing.
func (p Placeholder) ID() string {
	if p.id.Empty() {
		return p.text("id", idLength)
	}
	return p.id.Reveal()
}

// Name stands in for the name of a user or an account.
func (p Placeholder) Name() string { return namePrefix + p.ID() }

// KeyID stands in for a key id of 20 capitals or digits.
func (p Placeholder) KeyID() string { return keyIDPrefix + strings.ToUpper(p.ID()) }

// Secret stands in for a token, a password or a client secret. It is also the token that a login returns.
func (p Placeholder) Secret() secret.Value {
	start := secretPrefix + p.ID()
	if p.isSecond {
		return secret.New(start + p.text("second secret", secretLength-len(start)-len(secondMark)) + secondMark)
	}
	return secret.New(start + p.text("secret", secretLength-len(start)))
}

// secondMark ends the Secret of a second user. It is not among the letters.
const secondMark = "0"

// Second returns the placeholder of a root's second user. It has the same id, and a Secret of its own.
func (p Placeholder) Second() Placeholder { return Placeholder{seed: p.seed, id: p.id, isSecond: true} }

// IsSecond reports whether a text begins as the Secret of a Second does. That proves nothing.
func IsSecond(text string) bool {
	return len(text) >= secretLength && strings.HasSuffix(text[:secretLength], secondMark)
}

// HasSecret reports whether text is exactly the Secret. The time that it takes says nothing about the Secret.
func (p Placeholder) HasSecret(text string) bool {
	return !p.IsZero() && subtle.ConstantTimeCompare([]byte(text), []byte(p.Secret().Reveal())) == 1
}

// must is for what cannot fail here: HKDF with a small size, and decoding text whose form is known.
func must(derived []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return derived
}
