package authz

import (
	"crypto/sha256"
	"strconv"
	"strings"
	"testing"
)

// There are more tokens than slots, so many share one.
func TestATokenNeverGetsAnothersDigest(t *testing.T) {
	d := newDigests()
	for range 2 {
		for i := range 4 * digestSlots {
			token := strings.Repeat("x", i) + strconv.Itoa(i)
			if d.of(token) != sha256.Sum256([]byte(token)) {
				t.Fatalf("token %d has a wrong digest", i)
			}
		}
	}
}
