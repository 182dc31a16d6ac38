package agent_test

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// Scaleway's client does not start unless both keys have their shapes.
func TestAPresetSetsBothOfScalewaysKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		r.Configure(`{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: acme}, spec: {
  from: {envRef: {name: MACHINE_ACME}}, callers: [{issuer: platform, subject: "` + Subject("acme") + `"}],
  endpoints: ["https://api.scaleway.com"], http: {api: scaleway}}}`)
		ctx, stop := context.WithCancel(t.Context())
		a := agent.Start(ctx, r.Start().Client(Target, Subject("acme")), agent.Options{
			Preset: protocol.MachineController, Placeholder: secret.New(placeholder), Logger: slog.New(slog.DiscardHandler),
		})
		defer a.Wait()
		defer stop()
		<-a.Ready()
		command := &protocol.Command{AgentURL: agentURL, AgentReady: true}
		r.Must(a.SetUp(ctx, command))
		for _, want := range []string{
			`^SCW_ACCESS_KEY=SCW[A-Z0-9]{17}$`, `^SCW_SECRET_KEY=[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`,
		} {
			if !slices.ContainsFunc(command.Env, regexp.MustCompile(want).MatchString) {
				t.Errorf("none of %q matches %s", command.Env, want)
			}
		}
	})
}
