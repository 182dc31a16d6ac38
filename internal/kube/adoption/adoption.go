// Package adoption names what `credctl adopt` records on a root's Secret, for
// the commands that read it.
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
)

// SwapTime returns the time in a root's annotations, and whether they have one.
func SwapTime(annotations map[string]string) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, annotations[SwappedAt])
	return at, err == nil
}
