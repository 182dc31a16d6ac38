// Package adoption names what `credctl adopt` records on a root's Secret, for
// the broker and the commands that read it.
package adoption

import "time"

// The annotations of a root's Secret.
const (
	// Source is the platform's Secret that the root came from, as NAMESPACE/NAME.
	Source = "credbroker.io/adopted-from"
	// SwappedAt is a time, in RFC 3339, just after the platform's Secret last
	// lost a real root. A pod that started earlier may still hold that root.
	// It is absent before the swap, and after an undo.
	SwappedAt = "credbroker.io/swapped-at"
	// SourceUID is the uid of the Source's namespace, which tells it from one of the same name in another cluster.
	SourceUID = "credbroker.io/adopted-from-uid"
	// UndoneAt is when an operator gave the platform its root back, in RFC 3339.
	UndoneAt = "credbroker.io/undone-at"
)

// SwapTime returns the time in a root's annotations, and whether they have one.
func SwapTime(annotations map[string]string) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, annotations[SwappedAt])
	return at, err == nil
}

// The keys that adoption adds to the data of a root's Secret. No form of a root has a key that begins with a dot.
const (
	// Prefix begins all of them.
	Prefix = ".credbroker."
	// StampKey holds a random text that changes with each write of the root.
	StampKey = Prefix + "stamp"
	// NextPrefix stands before each key of a root that is on trial, and before its StampKey.
	NextPrefix = Prefix + "next."
)

// A Stamp names one write of a root, so that a replica cannot answer for an earlier one.
// A root's version would not do, since it leaves passwords out. The zero Stamp is whatever root is in force.
type Stamp struct {
	Value string
	// IsNext selects the root on trial.
	IsNext bool
}

// Key returns the name under which the stamped root has a key.
func (s Stamp) Key(key string) string {
	if s.IsNext {
		return NextPrefix + key
	}
	return key
}
