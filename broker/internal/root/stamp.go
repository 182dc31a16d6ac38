package root

import (
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
)

// ErrUnseen is the error for a Secret that lacks the stamp that was asked for.
var ErrUnseen = fault.New(fault.SourceUnavailable,
	"this replica has not seen the Secret with that stamp; try again").Retry(100 * time.Millisecond)

// Stamped returns the fields as those of the root that has a stamp.
func Stamped(fields []Field, stamp adoption.Stamp) []Field {
	stamped := slices.Clone(fields)
	for i := range stamped {
		stamped[i].stamp = stamp
	}
	return stamped
}

type keyReader = func(key string) ([]byte, error)

// stampedKeys narrows a Secret to the root that the fields ask for.
func stampedKeys(fields []Field, keys []string, read keyReader) ([]string, keyReader, error) {
	if len(fields) == 0 || fields[0].stamp == (adoption.Stamp{}) {
		return keys, read, nil
	}
	stamp := fields[0].stamp
	readOwn := func(key string) ([]byte, error) { return read(stamp.Key(key)) }
	if found, err := readOwn(adoption.StampKey); err != nil || string(found) != stamp.Value {
		return nil, nil, ErrUnseen
	}
	var own []string
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, stamp.Key("")); ok {
			own = append(own, name)
		}
	}
	return own, readOwn, nil
}
