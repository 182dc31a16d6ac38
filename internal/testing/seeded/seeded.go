// Package seeded makes the property tests that import it repeatable. Pass
// -rapid.seed to try other inputs.
package seeded

import (
	"flag"
	"strconv"
	"testing"

	_ "pgregory.net/rapid" // It defines the flags.
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}

// Fewer is for a test that makes many properties' checks.
func Fewer(tb testing.TB, checks int) {
	tb.Helper()
	value := flag.Lookup("rapid.checks").Value
	usual := value.String()
	tb.Cleanup(func() { _ = value.Set(usual) }) // It came from there.
	if err := value.Set(strconv.Itoa(checks)); err != nil {
		tb.Fatal(err)
	}
}
