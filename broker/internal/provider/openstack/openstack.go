// Package openstack mints Keystone tokens of restricted application credentials,
// which can be neither re-scoped nor turned into anything that lasts.
package openstack

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/outbound"
	"github.com/credbroker/credbroker/internal/store"
)

const (
	minTTL = time.Minute
	maxTTL = provider.MaxLife
)

// ruleMethods are those that Keystone takes in an access rule.
var ruleMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}

// cloud is what all OpenStack Credentials share.
type cloud struct {
	clients      *outbound.Clients
	installation func() string
	held         heldTokens
}

// New returns the provider. It asks for the installation's name only when it calls Keystone.
func New(dial outbound.DialFunc, installation func() string) provider.Provider {
	return &cloud{clients: outbound.NewClients(dial), installation: installation}
}

func (*cloud) Remedy([]store.Lease) provider.Remedy {
	return provider.Remedy{Why: "their Credential is gone, and its root with it; delete the application credentials " +
		"that 'credctl leases' names, or the root if that is an application credential"}
}

// A minter is a Credential, checked and ready to log in.
type minter struct {
	*cloud
	provider.HeaderAuth
	doc       *config.Credential
	spec      *config.OpenStack
	keystone  keystone
	transport func() http.RoundTripper
	abandoned abandoned
	// withRootsCA is the way to Keystone for the last root that had a CA.
	withRootsCA atomic.Pointer[keystone]
}

var _ interface {
	provider.Checker
	provider.Ender
	provider.Sweeper
	provider.Relayer
	provider.BodyReader
} = (*minter)(nil)

func (c *cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.OpenStack
	m := &minter{cloud: c, doc: doc, spec: spec, transport: c.clients.Relay(doc.Spec.CABundle)}
	m.keystone = keystone{url: spec.Keystone(), client: c.clients.Client(doc.Spec.CABundle)}

	errorf := func(field, format string, args ...any) { report.Errorf(doc.Origin, field, format, args...) }
	switch url, err := endpoint.Parse(spec.AuthURL); {
	case strings.TrimSpace(spec.AuthURL) == "":
		errorf("spec.openstack.authURL", "is required: Keystone's URL, such as https://keystone.example/v3")
	case err != nil:
		errorf("spec.openstack.authURL", "%v", err)
	case strings.HasSuffix(url.Path(), "/v2.0") || m.keystone.url == endpoint.URL{}:
		errorf("spec.openstack.authURL", "must be that of version 3, such as https://keystone.example/v3")
	case !m.paired(m.keystone.url):
		report.Warnf(doc.Origin, "spec.endpoints",
			"does not cover authURL, so callers cannot read regions, as machine controllers do; add %s", m.keystone.url)
	}
	if doc.Spec.From.Ambient != nil {
		errorf("spec.from", "cannot be ambient for OpenStack; name the root with envRef or secretRef")
	}
	if doc.TTL < minTTL || doc.TTL > maxTTL {
		errorf("spec.ttl", "must be from 1m to 24h for OpenStack")
	}
	if spec.ProjectID != "" && spec.ProjectName+spec.ProjectDomainName != "" {
		errorf("spec.openstack.projectID",
			"names the project by itself; remove it, or projectName and projectDomainName")
	}
	checkNarrowing(spec, errorf)
	return m
}

func checkNarrowing(spec *config.OpenStack, errorf func(field, format string, args ...any)) {
	if spec.Roles != nil && len(spec.Roles) == 0 || slices.Contains(spec.Roles, "") {
		errorf("spec.openstack.roles",
			"is empty or has an empty name; name a role, or remove the list to get all of the user's")
	}
	if spec.AccessRules != nil && len(spec.AccessRules) == 0 {
		errorf("spec.openstack.accessRules",
			"is empty, which Keystone reads as no limit; add a rule, or remove the list")
	}
	for i, rule := range spec.AccessRules {
		if rule.Service == "" || !slices.Contains(ruleMethods, rule.Method) || !strings.HasPrefix(rule.Path, "/") {
			errorf(fmt.Sprintf("spec.openstack.accessRules[%d]", i),
				"needs a service such as compute, one of the methods %s, and a path that begins with /",
				strings.Join(ruleMethods, ", "))
		}
	}
}

func (m *minter) paired(url endpoint.URL) bool {
	return slices.ContainsFunc(m.doc.Endpoints, func(entry endpoint.URL) bool { return entry.Covers(url) })
}
