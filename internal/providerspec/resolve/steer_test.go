package resolve

import (
	"fmt"
	"testing"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providerspec"
)

// Most providers with a server have no field for a port, and some none for skipping TLS checks.
func TestEveryProviderWithAServerCanBeSteered(t *testing.T) {
	url, err := endpoint.Parse("https://server.test:9440")
	if err != nil {
		t.Fatal(err)
	}
	steered := 0
	for _, p := range providerspec.Table {
		for _, unmodified := range []bool{false, true} {
			spec, err := providerspec.Parse(fmt.Appendf(nil, `{"cloudProvider": %q, "cloudProviderSpec": {}}`, p.Name))
			if err != nil {
				t.Fatal(err)
			}
			r := &resolver{spec: spec, cloud: generic{}}
			r.Unmodified = unmodified
			r.Credential = &config.Credential{Endpoints: []endpoint.URL{url}}
			server := r.field(providerspec.Server)
			if server == nil {
				continue
			}
			if denial := r.steer(); denial != nil || r.Endpoint != url || server.Text.Reveal() != "server.test" {
				t.Errorf("%s: %v, with the spec %s", p.Name, denial, spec.JSON())
			}
			steered++
		}
	}
	if steered < 8 {
		t.Errorf("only %d specs had a server", steered)
	}
}
