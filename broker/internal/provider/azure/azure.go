// Package azure mints access tokens at Microsoft Entra ID, one for each paired resource, and relays calls with them.
package azure

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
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
	clouds := azurename.Clouds()
	own := slices.IndexFunc(clouds,
		func(c azurename.Cloud) bool { return c.Name == cmp.Or(spec.Cloud, clouds[0].Name) })
	if own < 0 {
		errorf("spec.azure.cloud", "must be %s, %s or %s", clouds[0].Name, clouds[1].Name, clouds[2].Name)
	} else if authority := spec.Authority(); !strings.HasPrefix(authority.String(), "https://") ||
		authority.Path() != "" {
		errorf("spec.azure.authorityHost", "must be an https URL with no path, such as %s", clouds[0].Authority)
	}
	ids := map[string]string{"tenantID": spec.TenantID, "clientID": spec.ClientID, "subscriptionID": spec.SubscriptionID}
	for field, id := range ids {
		if id != "" && !idForm.MatchString(id) {
			errorf("spec.azure."+field, "must be a GUID")
		}
	}
	for _, url := range doc.Endpoints {
		other := slices.IndexFunc(clouds, func(c azurename.Cloud) bool { return c.Manager == url.String() })
		switch manager, _ := endpoint.Parse(azurename.Endpoint(url.String())); {
		case url.Path() != "":
			errorf("spec.endpoints",
				"has a path in %s, but a token is for a whole resource; write %s", url, url.Origin())
		case manager != url:
			errorf("spec.endpoints", "has %s; write %s, which stands for both", url, manager)
		case other >= 0 && other != own:
			errorf("spec.endpoints",
				"has %s, which is in another cloud; set spec.azure.cloud to %s", url, clouds[other].Name)
		}
	}
	if doc.Spec.TTL != "" {
		report.Warnf(doc.Origin, "spec.ttl", "has no effect, since Azure chooses a token's life: 60 to 90 minutes")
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
