package snapshot

import (
	"maps"
	"slices"
)

// A table has the documents of one kind that are in force, by name, and knows how they have changed.
type table[D any] struct {
	inForce map[string]*D
	before  map[string]*D // what each name had before it was touched, or nil
}

func newTable[D any]() table[D] { return table[D]{inForce: map[string]*D{}, before: map[string]*D{}} }

// put gives a document its name, or takes the name from it. A document that has lost
// its name already takes nothing, so one may succeed another in either order.
func (t *table[D]) put(name string, doc *D, inForce bool) {
	if _, touched := t.before[name]; !touched {
		t.before[name] = t.inForce[name]
	}
	if inForce {
		t.inForce[name] = doc
	} else if t.inForce[name] == doc {
		delete(t.inForce, name)
	}
}

// takeChanges returns what has changed since the last call, in order of name. If same is not nil,
// it says when a document's successor makes no difference.
func (t *table[D]) takeChanges(same func(a, b *D) bool) (removed, added []*D) {
	for _, name := range slices.Sorted(maps.Keys(t.before)) {
		old, now := t.before[name], t.inForce[name]
		if old == now || old != nil && now != nil && same != nil && same(old, now) {
			continue
		}
		if old != nil {
			removed = append(removed, old)
		}
		if now != nil {
			added = append(added, now)
		}
	}
	t.before = map[string]*D{}
	return removed, added
}
