package authz

import (
	"crypto/sha256"
	"crypto/subtle"
	"hash/maphash"
	"sync/atomic"
)

const (
	digestSlots = 512
	// maxRememberedToken keeps all slots together within 1 MiB.
	maxRememberedToken = 2 << 10
)

// digests remembers the SHA-256 of recent tokens. A caller sends the same token with every call,
// and hashing it each time would take a twentieth of the processor time of a cached Issue.
type digests struct {
	seed  maphash.Seed
	slots [digestSlots]atomic.Pointer[digestedToken]
}

type digestedToken struct {
	token  []byte
	digest [sha256.Size]byte
}

func newDigests() *digests { return &digests{seed: maphash.MakeSeed()} }

// of returns a token's SHA-256.
func (d *digests) of(token string) [sha256.Size]byte {
	if len(token) > maxRememberedToken {
		return sha256.Sum256([]byte(token))
	}
	slot := &d.slots[maphash.String(d.seed, token)%digestSlots]
	known := slot.Load()
	if known == nil || subtle.ConstantTimeCompare(known.token, []byte(token)) != 1 {
		known = &digestedToken{token: []byte(token)}
		known.digest = sha256.Sum256(known.token)
		slot.Store(known)
	}
	return known.digest
}
