package authz

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/config"
	_ "github.com/credbroker/credbroker/internal/testing/seeded"
)

// The index must find exactly what trying every pattern as a regular expression finds.
func TestIndexAgreesWithAScan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		globs := rapid.SliceOfNDistinct(rapid.StringMatching(`[ab:/*]{1,5}`), 1, 30, rapid.ID).Draw(t, "globs")
		subject := rapid.StringMatching(`[ab:/*]{1,5}`).Draw(t, "subject")
		index := NewPolicy(&config.Set{}, nil, Outside{}, &config.Report{}).patterns
		var got, want []string
		for _, glob := range globs {
			entries := []config.Caller{{Issuer: "i", Subject: glob}, {Issuer: "other", Subject: glob}}
			index.edit(entries, func(pat *pattern) { pat.operators = append(pat.operators, &config.Operator{}) })
			if regexp.MustCompile("^" + strings.ReplaceAll(glob, "*", "[^:/]*") + "$").MatchString(subject) {
				want = append(want, "i "+glob)
			}
		}
		for pat := range index.matching("i", subject) {
			got = append(got, pat.Issuer+" "+pat.Subject)
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
