package agent_test

import (
	"net/http"
	"testing"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

func TestAPresetHandsOutNoBareKey(t *testing.T) {
	bare := Credential("acme", "name: acme}", "name: bare}", "    roleARN: "+Role("acme")+"\n", "")
	eachPreset(t, func(_ *testing.T, p *pod) {
		p.Configure(bare)
		p.Start()
		p.startAgent()
		p.wantReady(http.StatusOK)
		p.refused(ask{}, "AccessDenied", "RELAY_ONLY")

		// Beside a Credential with a role, it does not make a request ambiguous.
		p.Configure(bare + Credential("acme"))
		time.Sleep(2 * time.Second)
		p.get(ask{})
	})
}
