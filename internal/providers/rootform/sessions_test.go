package rootform

import (
	"maps"
	"strings"
	"testing"
)

func TestARootCannotSteerItsSessions(t *testing.T) {
	for provider, key := range map[string]string{"nutanix": "proxyURL", "vcd": "url"} {
		_, err := fieldsIn(provider, dataOf(texts{"password": marker, key: "https://tenant.test"}), document())
		if err == nil || !strings.HasPrefix(err.Error(), "the key "+key) {
			t.Errorf("%s with %s: got %v", provider, key, err)
		}
	}
}

// Clients take the token, so the password beside it has no placeholder.
func TestATokensPlaceholderLeavesNoPassword(t *testing.T) {
	both := texts{"username": "ann", "password": marker, "apiToken": marker + "-2", "organization": "acme"}
	data, _, err := Rewrite("vcd", dataOf(both), "", texts{"ORG": "acme", "API_TOKEN": "placeholder"})
	if err != nil {
		t.Fatal(err)
	}
	got, err := fieldsIn("vcd", data, document())
	if want := (texts{"USERNAME": "ann", "API_TOKEN": "placeholder", "ORG": "acme"}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
}
