package agent

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
)

// derived returns the placeholder for one purpose. A tenant may learn it from a
// Machine's events, and then knows no other.
func (a *Agent) derived(purpose string) string {
	mac := hmac.New(sha256.New, []byte(a.Placeholder.Reveal()))
	mac.Write([]byte(purpose))
	return hex.EncodeToString(mac.Sum(nil))
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
