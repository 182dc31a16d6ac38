package azurename

import (
	"fmt"
	"strings"
)

// clientIDStart is how the agent tells a placeholder's client id from a real one.
// Platforms store these ids, so their form may never change.
const clientIDStart = "c0edb0c0-"

// PlaceholderClientID makes a client id of secret bytes. It is a UUID of version 4, as Azure's own are.
func PlaceholderClientID(b [12]byte) string {
	b[2] = b[2]&0x0f | 0x40 // the version
	b[4] = b[4]&0x3f | 0x80 // the variant
	return fmt.Sprintf("%s%x-%x-%x-%x", clientIDStart, b[:2], b[2:4], b[4:6], b[6:])
}

// IsPlaceholderClientID reports whether an id begins as those of PlaceholderClientID do.
func IsPlaceholderClientID(id string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(id)), clientIDStart)
}
