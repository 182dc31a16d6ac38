package relay

import "testing"

func TestASplitterAgreesWithSplitLink(t *testing.T) {
	links := []string{
		"https://api.test/v1", "https://api.test", "https://api.test?x", "https://API.test:443/v1", "https://api.test.evil/v1",
		"https://api.test:8443/v1", "https://api.test@evil/v1", "/v1", "", "https://", "https:///v1", "x?u=https://api.test/v1",
	}
	for _, first := range links {
		for _, second := range links {
			var s Splitter
			s.Split(first)
			origin, rest := s.Split(second)
			if wantOrigin, wantRest := SplitLink(second); origin != wantOrigin || rest != wantRest {
				t.Errorf("%q after %q: got %v and %q, want %v and %q", second, first, origin, rest, wantOrigin, wantRest)
			}
		}
	}
}
