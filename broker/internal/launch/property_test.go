package launch

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/testing/launchgen"
	"github.com/credbroker/credbroker/internal/testing/seeded"
)

func TestOnlyTheUserDataDiffers(t *testing.T) {
	calls := map[string]string{
		"aws": "ec2:RunInstances /", "openstack": "POST /v2.1/servers", "hetzner": "POST /v1/servers",
		"digitalocean": "POST /v2/droplets", "azure": "PUT " + vm, "gcp": "POST " + zone + "/instances",
	}
	seeded.Fewer(t, 500)
	for name := range clouds {
		cloud, req := requestOf(t, name+" "+calls[name])
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			drawn := launchgen.Draw(t, name)
			req.Body = []byte(drawn.Body)
			l := cloud.Read(req).Launch
			if l == nil || l.Obstacle != "" || string(l.Data) != drawn.Data {
				t.Fatalf("%s is read as %+v", drawn.Body, l)
			}
			other := rapid.String().Draw(t, "stub")
			if got := drawn.UserDataIn(t, string(l.With([]byte(other)))); got != other {
				t.Fatalf("the machine gets %q, want %q", got, other)
			}
			if string(req.Body) != drawn.Body {
				t.Fatal("the received body was changed")
			}
		}))
	}
}
