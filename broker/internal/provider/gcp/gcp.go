// Package gcp mints Google Cloud access tokens, and relays calls with them.
package gcp

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

const scopePrefix = "https://www.googleapis.com/auth/"

var (
	emailForm   = regexp.MustCompile(`^[\w.-]{1,100}@[a-z0-9.-]{1,200}$`)
	scopeForm   = regexp.MustCompile(`^` + regexp.QuoteMeta(scopePrefix) + `[\w./-]+$`)
	projectForm = regexp.MustCompile(`^[a-z0-9.:-]{0,100}$`)
)

type cloud struct {
	clients *outbound.Clients
	node    *http.Client
	getenv  func(string) string
	keys    *placeholderKeys
}

// New returns the provider. It reads the environment only for a Credential whose source is ambient.
func New(dial outbound.DialFunc, getenv func(string) string) provider.Provider {
	return &cloud{outbound.NewClients(dial), outbound.Direct(dial), getenv, newPlaceholderKeys()}
}

func (*cloud) Remedy([]store.Lease) provider.Remedy {
	return provider.Remedy{Why: "Google cannot end an access token early; " +
		"to stop it sooner, disable the service account"}
}

func (c *cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.GCP
	errorf := func(field, format string, args ...any) { report.Errorf(doc.Origin, field, format, args...) }
	if len(spec.Scopes) == 0 {
		errorf("spec.gcp.scopes", "is required, such as [%scompute]", scopePrefix)
	}
	for _, scope := range spec.Scopes {
		if !scopeForm.MatchString(scope) {
			errorf("spec.gcp.scopes", "must each be a URL such as %scompute", scopePrefix)
		} else if scope == scopePrefix+"cloud-platform" || scope == scopePrefix+"iam" {
			report.Warnf(doc.Origin, "spec.gcp.scopes",
				"has %s, with which a token can make keys if the account's roles allow; choose a narrower scope", scope)
		}
	}
	if !projectForm.MatchString(spec.ProjectID) {
		errorf("spec.gcp.projectID", "must be a project's id")
	}
	iam, err := endpoint.Parse(cmp.Or(spec.IAMEndpoint, "https://iamcredentials.googleapis.com"))
	if err != nil {
		errorf("spec.gcp.iamEndpoint", "%v", err)
	}
	switch {
	case spec.Impersonate == "" && doc.Spec.From.Ambient != nil:
		errorf("spec.gcp.impersonate",
			"is required with ambient, or callers would get the broker's own identity; "+
				"name the service account for this tenant")
	case spec.Impersonate == "" && doc.TTL != time.Hour:
		report.Warnf(doc.Origin, "spec.ttl",
			"has no effect, since a key's tokens last an hour; set spec.gcp.impersonate to choose")
	case spec.Impersonate == "":
	case !emailForm.MatchString(spec.Impersonate):
		errorf("spec.gcp.impersonate",
			"must be a service account's address, such as machines@acme.iam.gserviceaccount.com")
	case spec.ProjectID == "" && !strings.HasSuffix(spec.Impersonate, ".iam.gserviceaccount.com"):
		errorf("spec.gcp.projectID", "is required, since the address to impersonate does not name its project")
	case doc.TTL < 5*time.Minute || doc.TTL > 12*time.Hour:
		errorf("spec.ttl", "must be from 5m to 12h; over 1h, Google also needs an organisation policy")
	}
	checkVMAccounts(doc, report)
	return &minter{
		cloud: c, doc: doc, iam: iam,
		client: c.clients.Client(doc.Spec.CABundle), transport: c.clients.Relay(doc.Spec.CABundle),
	}
}

func checkVMAccounts(doc *config.Credential, report *config.Report) {
	const field = "spec.gcp.vmServiceAccounts"
	spec := doc.Spec.GCP
	for _, account := range spec.VMServiceAccounts {
		if !emailForm.MatchString(account) {
			report.Errorf(doc.Origin, field,
				"must each be a service account's whole address, such as nodes@acme.iam.gserviceaccount.com")
		} else if account == spec.Impersonate {
			report.Warnf(doc.Origin, field,
				"has the account of spec.gcp.impersonate, so a VM can do all that the broker does for this "+
					"Credential; give VMs an account of their own")
		}
	}
	if doc.OnlyRelayed() {
		return
	}
	const handedOut = "binds only relayed calls, and this Credential also hands out tokens, with which a caller can " +
		"give a VM any account that the token may act as; machine-controller gives it the token's own; " +
		"set spec.relayOnly: true"
	if spec.VMServiceAccounts == nil {
		report.Advisef(doc.Origin, field, handedOut)
	} else {
		report.Warnf(doc.Origin, field, handedOut)
	}
}
