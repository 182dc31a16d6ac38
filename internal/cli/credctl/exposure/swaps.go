package exposure

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
)

// longestIdentity is the length of a placeholder's user name. That, or a key id, stands for nothing secret.
const longestIdentity = len("credbroker-") + 16

// A holderName names a Secret or a ConfigMap. path is NAMESPACE/NAME.
type holderName struct {
	cluster    *Cluster
	kind, path string
}

// A holder is a Secret or a ConfigMap that has a placeholder, and so may have had a root before.
type holder struct {
	// keys are those that stand for a secret. They are nil for a platform's Secret that was not read.
	keys             []holderKey
	root             *root // It is set for the platform's Secret, and nil for a copy.
	created, written time.Time
}

type holderKey struct{ name, placeholder string }

// swaps knows where roots were replaced by placeholders, and when. It is all that a search keeps of what it has read.
type swaps struct {
	holders       map[holderName]holder
	byPlaceholder map[string]*root
	// A root's source is found by the uid of its namespace or, if it has none, by its name in any cluster.
	bySourceUID map[string][]*root
	bySource    map[string]*root
	// unplaced counts the swapped roots whose placeholder is not known. lastUnplaced is the one that was swapped last.
	unplaced     int
	lastUnplaced *root
}

func newSwaps(home *Cluster, roots *rootSet) swaps {
	s := swaps{
		holders: map[holderName]holder{}, byPlaceholder: map[string]*root{},
		bySourceUID: map[string][]*root{}, bySource: map[string]*root{},
	}
	for _, r := range roots.swapped {
		if r.sourceUID != "" {
			s.bySourceUID[r.sourceUID] = append(s.bySourceUID[r.sourceUID], r)
			continue
		}
		s.bySource[r.source] = later(s.bySource[r.source], r)
		s.expect(home, r)
	}
	return s
}

// later returns the root that was swapped last. The first may be nil.
func later(a, b *root) *root {
	if a == nil || a.swappedAt.Before(b.swappedAt) {
		return b
	}
	return a
}

// expect records the cluster of a root's source, whether or not that is still there: a pod may outlast it.
func (s *swaps) expect(c *Cluster, r *root) {
	name := holderName{c, secrets.name, r.source}
	s.holders[name] = holder{root: later(s.holders[name].root, r)}
}

func (v *visit) notePlaceholder(key, value, id string) {
	if v.placeholders == nil {
		v.placeholders = map[string]string{}
	}
	if len(strings.TrimSpace(value)) <= longestIdentity {
		key = "" // It tells whose the other keys are.
	}
	v.placeholders[key] = id
}

// recordSwap remembers the visited Secret or ConfigMap if it has a placeholder.
func (v *visit) recordSwap() {
	if v.placeholders == nil {
		return
	}
	name := holderName{v.cluster, v.kind.name, v.object.GetNamespace() + "/" + v.object.GetName()}
	h := holder{keys: []holderKey{}, created: timeAt(v.object.Object, "metadata", "creationTimestamp")}
	// AWS's secret access key has no mark of a placeholder. The key id beside it has.
	if id, hasIdentity := v.placeholders[""]; hasIdentity {
		for key := range mapAt(v.object.Object, "data") {
			if scan.NamesSecret(key) && v.placeholders[key] == "" {
				v.placeholders[key] = id
			}
		}
	}
	if v.kind == secrets {
		h.root = cmp.Or(v.swaps.holders[name].root, v.swaps.bySource[name.path])
	}
	for _, key := range slices.Sorted(maps.Keys(v.placeholders)) {
		id := strings.Clone(v.placeholders[key]) // It must not keep the whole value alive.
		if key != "" {
			h.keys = append(h.keys, holderKey{key, id})
		}
		if h.root != nil {
			v.swaps.byPlaceholder[id] = later(v.swaps.byPlaceholder[id], h.root)
		}
	}
	if h.root != nil {
		h.root.isSourceSeen = true
	}
	h.written = h.created
	for _, entry := range listAt(v.object.Object, "metadata", "managedFields") {
		if written := timeAt(entry, "time"); at(entry, "fieldsV1", "f:data") != nil && written.After(h.written) {
			h.written = written
		}
	}
	v.swaps.holders[name] = h
}

// settle is called once every Secret has been read.
func (s *swaps) settle(roots *rootSet) {
	for _, r := range roots.swapped {
		if !r.isSourceSeen {
			s.unplaced++
			s.lastUnplaced = later(s.lastUnplaced, r)
		}
	}
}

// heldBy reports whether a container may have read a root from some keys of a holder, or from all if keys is nil.
// The root is nil if it is not known.
func (s *swaps) heldBy(started time.Time, h holder, keys []string) (_ *root, isHeld bool) {
	if h.keys == nil {
		return h.root, h.root != nil && started.Before(h.root.swappedAt)
	}
	for _, key := range h.keys {
		if keys != nil && !slices.Contains(keys, key.name) {
			continue
		}
		if r, until := s.lastHeld(h, key.placeholder); started.Before(until) {
			return r, true
		}
	}
	return nil, false
}

// lastHeld returns the root that a placeholder replaced, and until when the holder may have had that.
func (s *swaps) lastHeld(h holder, placeholder string) (r *root, until time.Time) {
	r = s.byPlaceholder[placeholder]
	switch {
	case h.root != nil:
		return h.root, h.root.swappedAt
	case r != nil:
		until = r.swappedAt
	case s.unplaced == 0: // Somebody swapped it by hand.
		return nil, h.written
	case s.unplaced == 1:
		r, until = s.lastUnplaced, s.lastUnplaced.swappedAt
	default:
		until = s.lastUnplaced.swappedAt
	}
	// A copy keeps the root after the swap, until the platform writes it again.
	if h.created.Before(until) && h.written.After(until) {
		until = h.written
	}
	return r, until
}

// timeAt returns the zero time if there is none.
func timeAt(value any, path ...string) time.Time {
	parsed, _ := time.Parse(time.RFC3339, textAt(value, path...))
	return parsed
}
