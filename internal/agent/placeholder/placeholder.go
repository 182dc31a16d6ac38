// Package placeholder makes and checks the agent's own placeholder, which a controller holds under a preset.
// A Credential's placeholder, which the broker derives, is in internal/placeholder.
package placeholder

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

// A Set is the placeholders that an agent was started with.
type Set struct {
	// Main is what the controller proves that it holds.
	Main secret.Value
	// PodKey, unless empty, is for places where a tenant may come to see it.
	PodKey secret.Value
}

// IsMain reports whether text is the main placeholder, as a controller may have read it from a file.
func (s Set) IsMain(text string) bool {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	return !s.Main.Empty() && Equal(text, s.Main.Reveal())
}

// Derive returns the placeholder for one purpose, as 64 hexadecimal digits. A tenant may learn it
// from a Machine's events, and then knows no other.
func (s Set) Derive(purpose string) string {
	mac := hmac.New(sha256.New, []byte(s.Main.Reveal()))
	mac.Write([]byte(purpose))
	return hex.EncodeToString(mac.Sum(nil))
}

// Equal compares two placeholders in constant time.
func Equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
