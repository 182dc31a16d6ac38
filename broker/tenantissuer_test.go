package broker_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestAnIssuerResourceGainsItsTenant(t *testing.T) {
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		key := throwaway.NewIssuer("https://kubernetes.default.svc")
		r.Serve("keys.test:443", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.Write(throwaway.JWKS(key))
		}))
		keys := fmt.Sprintf("jwt: {issuer: %q, audience: credbroker, jwksURL: https://keys.test/keys, caBundle: %q}",
			key.URL, r.CA.PEM)
		listing := func(tenant string) string {
			return Credential(tenant, "issuer: platform", "issuer: own, profile: csi", Subject(tenant), "driver")
		}
		c.Apply(resourceText("Issuer", "own", "{"+keys+"}") + listing("acme") + listing("globex") +
			resourceText("Operator", "own", "{callers: [{issuer: own, subject: driver}], verbs: [read]}"))
		driver := r.Start().WithToken(key.Token("driver", time.Hour))
		driver.Refused("globex", fault.RelayOnly)
		_, err := driver.Status(t.Context(), &pb.StatusRequest{})
		r.Must(err)

		c.Apply(resourceText("Issuer", "own", "{tenant: acme, "+keys+"}"))
		settleCluster()
		driver.Refused("acme", fault.RelayOnly)
		driver.Refused("globex", fault.NotAllowed)
		if _, err := driver.Status(t.Context(), &pb.StatusRequest{}); Reason(err) != fault.NotAllowed {
			t.Errorf("Status: %v", err)
		}
		wantCondition(t, c, "Credential", "globex", "Accepted", "False", `is the Issuer of tenant "acme"`)
		wantCondition(t, c, "Operator", "own", "Accepted", "False", `is the Issuer of tenant "acme"`)

		c.Apply(resourceText("Issuer", "twin", "{tenant: globex, "+strings.Replace(keys, "/keys,", "/other,", 1)+"}"))
		settleCluster()
		wantCondition(t, c, "Issuer", "twin", "Accepted", "False", "an audience of its own")
		r.WithToken(key.Token("driver", time.Hour)).Refused("acme", fault.RelayOnly)
	})
}

func TestWarningOfASharedRootNamesNoOtherTenantToItsOperator(t *testing.T) {
	r := New(t, "acme")
	r.Configure(resourceText("Issuer", "own", "{tenant: acme, jwt: {issuer: own, audience: own, jwksFile: jwks.json}}") +
		Credential("acme", "issuer: platform", "issuer: own, profile: csi") +
		Credential("globex", Variable("globex"), Variable("acme")) + TenantOperator("acme"))
	r.Start()
	for subject, want := range map[string]bool{Operator: true, "admin-acme": false} {
		status, err := r.As(subject).Status(t.Context(), &pb.StatusRequest{})
		r.Must(err)
		warnings := strings.Join(status.GetCredentials()[0].GetWarnings(), "\n")
		Contains(t, warnings, "its own cloud account")
		if strings.Contains(warnings, "globex") != want {
			t.Errorf("%s is told: %s", subject, warnings)
		}
	}
}
