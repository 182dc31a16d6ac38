package placeholder

import (
	"crypto/subtle"
	"encoding/hex"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// A UUID begins with uuidPrefix, and has the version 8, which a cloud's random keys never have.
	uuidPrefix = "c0edb"
	// uuidForm matches a UUID up to the end of its id.
	uuidForm = uuidPrefix + `[0-9a-f]{3}-[0-9a-f]{4}-8[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{6}`

	accessKeyPrefix = "SCWCREDBROKER"
)

// UUID stands in for a secret key that must be one. It has the id, and room for only 24 bits more.
// So here the id is a part of the secret, and a placeholder that has a UUID must have no Name or KeyID.
func (p Placeholder) UUID() secret.Value {
	id := must(letters.DecodeString(p.ID()))
	digits := uuidPrefix + hex.EncodeToString(id) + hex.EncodeToString(p.Derive("uuid", 3))
	return secret.New(AsUUID(digits[:12] + "8" + digits[12:]))
}

// HasUUID is HasSecret for the UUID.
func (p Placeholder) HasUUID(text string) bool {
	return !p.IsZero() && subtle.ConstantTimeCompare([]byte(text), []byte(p.UUID().Reveal())) == 1
}

// AsUUID groups the first 32 of some hexadecimal digits.
func AsUUID(digits string) string {
	return strings.Join([]string{digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]}, "-")
}

// idInUUID takes what uuidForm has matched.
func idInUUID(start string) string {
	digits := strings.ReplaceAll(start, "-", "")
	return letters.EncodeToString(must(hex.DecodeString(digits[len(uuidPrefix):12] + digits[13:])))
}

// AccessKey stands in for Scaleway's, which is SCW and 17 capitals or digits. [Find] does not find it.
func (p Placeholder) AccessKey() string {
	return accessKeyPrefix + strings.ToUpper(p.text("access key", 20-len(accessKeyPrefix)))
}

// HasIdentifier reports whether a text has a part of any placeholder that carries no id: a KeystoneID or an AccessKey.
func HasIdentifier(text string) bool {
	return HasKeystoneID(text) || strings.Contains(text, accessKeyPrefix)
}
