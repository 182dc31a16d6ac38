// Package azure mints access tokens at Microsoft Entra ID, one for each paired resource, and relays calls with them.
package azure

import (
	"fmt"
	"regexp"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

// idForm fits a GUID, and a tenant's domain.
var idForm = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.-]{0,252}$`)

type cloud struct {
	clients *outbound.Clients
	getenv  func(string) string
}

// New returns the provider. It reads the environment only for a Credential whose source is ambient.
func New(dial outbound.DialFunc, getenv func(string) string) provider.Provider {
	return cloud{outbound.NewClients(dial), getenv}
}

func (cloud) Remedy([]store.Lease) provider.Remedy {
	return provider.Remedy{Why: "Azure cannot end an access token early; " +
		"to stop it sooner, remove the service principal's role assignments"}
}

func (c cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.Azure
	errorf := func(field, format string, args ...any) { report.Errorf(doc.Origin, field, format, args...) }
	checkCloud(doc, report)
	ids := map[string]string{"tenantID": spec.TenantID, "clientID": spec.ClientID, "subscriptionID": spec.SubscriptionID}
	for field, id := range ids {
		if id != "" && !idForm.MatchString(id) {
			errorf("spec.azure."+field, "must be a GUID")
		}
	}
	if doc.Spec.TTL != "" {
		report.Warnf(doc.Origin, "spec.ttl", "has no effect, since Azure chooses a token's life")
	}
	checkAllowedOperations(doc, report)
	bundle := doc.Spec.CABundle
	return &minter{doc: doc, client: c.clients.Client(bundle), transport: c.clients.Relay(bundle), getenv: c.getenv}
}

func checkAllowedOperations(doc *config.Credential, report *config.Report) {
	for i, name := range doc.Spec.Azure.AllowedOperations() {
		field := fmt.Sprintf("spec.azure.allowOperations[%d]", i)
		op, ok := parseOperation(name)
		switch {
		case !ok:
			report.Errorf(doc.Origin, field,
				"must name one operation, with no wildcard, such as Microsoft.Authorization/roleAssignments/write")
		case op.touchesCredential():
			report.Errorf(doc.Origin, field, "could create or reveal a credential, so it is never relayed; remove it")
		}
	}
}
