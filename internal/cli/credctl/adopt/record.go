package adopt

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/credbroker/credbroker/internal/providers/rootform"
)

// mostRemembered bounds the parts of earlier placeholders that a record knows.
const mostRemembered = 64

// absent stands for the digest of a key that a Secret lacks.
const absent = ""

// A record is what adoption did to the platform's Secret. It is kept in the data of the root's Secret, and written
// before the platform's is. It has no copy of the root's keys: an undo takes those from beside it, even if rotated.
type record struct {
	Provider string `json:"provider,omitempty"`
	Entry    string `json:"entry,omitempty"`
	// Left has the digests that each key may have if nobody has changed it since.
	Left map[string][]string `json:"left,omitempty"`
	// Swapped are the keys that adoption changed.
	Swapped []string `json:"swapped,omitempty"`
	// Annotations were removed, since they held a copy of the root.
	Annotations map[string]string `json:"annotations,omitempty"`
	// Placeholders has the digests of the values and ids that were written, the oldest first.
	Placeholders []string `json:"placeholders,omitempty"`
	// Elsewhere are the placeholder's fields that the operator was to set in another resource.
	Elsewhere []string `json:"elsewhere,omitempty"`
	// Refused is the digest of a password that the cloud refused, with its Credential.
	Refused string `json:"refused,omitempty"`
}

func digest(value string) string {
	sum := sha256.Sum256([]byte(value))
	return hex.EncodeToString(sum[:])
}

func digestOfKey(data rootform.Data, key string) string {
	value, ok := data[key]
	if !ok {
		return absent
	}
	return digest(string(value))
}

func keysOf(a, b rootform.Data) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

// noteSwap begins the record anew, for a Secret that loses a root.
func (r *record) noteSwap(before, after rootform.Data) {
	r.Left, r.Swapped = map[string][]string{}, nil
	for _, key := range keysOf(rootKeys(before), rootKeys(after)) {
		r.Left[key] = []string{digestOfKey(after, key)}
		if digestOfKey(before, key) != digestOfKey(after, key) {
			r.Swapped = append(r.Swapped, key)
		}
	}
}

// noteRenewal accepts both states of each key, since the write may never happen.
// A key that somebody else has changed stays unknown, so that an undo does not discard the change.
func (r *record) noteRenewal(before, after rootform.Data) {
	for _, key := range keysOf(before, after) {
		old, next := digestOfKey(before, key), digestOfKey(after, key)
		if old == next {
			continue
		}
		if r.isAsLeft(before, key) {
			r.Left[key] = []string{old, next}
		}
		if !slices.Contains(r.Swapped, key) {
			r.Swapped = append(r.Swapped, key)
		}
	}
}

func (r *record) isAsLeft(data rootform.Data, key string) bool {
	digests, isKnown := r.Left[key]
	if !isKnown {
		digests = []string{absent}
	}
	return slices.Contains(digests, digestOfKey(data, key))
}

// remember adds a placeholder's login, which a Secret holds or is to hold.
func (r *record) remember(login *rootform.Root) {
	for _, field := range slices.Sorted(maps.Keys(login.Login())) {
		value := login.Get(field).Reveal()
		isSecret := login.Login()[field]
		if !isSecret && !looksLikePlaceholder(value) { // A user's name can stay real beside an application credential.
			continue
		}
		for _, part := range append(idsIn(value), value) {
			r.Placeholders = slices.DeleteFunc(r.Placeholders, func(known string) bool { return known == digest(part) })
			r.Placeholders = append(r.Placeholders, digest(part))
		}
	}
	r.Placeholders = r.Placeholders[max(0, len(r.Placeholders)-mostRemembered):]
}

func (r *record) knows(part string) bool { return slices.Contains(r.Placeholders, digest(part)) }
