package openstack

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// These match decoded segments, each of which ends in a slash.
var (
	// harmless is all of Keystone that may be read.
	harmless = regexp.MustCompile(`^(v2\.0/|v3/((regions|projects|domains|limits)/([^/]+/)?` +
		`|auth/(projects|domains)/|users/[^/]+/(projects/)?)?)?$`)
	// revealing is refused on every host, since a paired alias of Keystone need not be in the catalog.
	revealing = regexp.MustCompile(`(?i)(^|/)(v2\.0/tokens|v3/(.*/)?(auth/tokens|(application_)?credentials` +
		`|OS-(EC2|OAUTH[12]|TRUST|FEDERATION)|(ec2|s3)tokens))/`)
	versioned = regexp.MustCompile(`(?i)^(v3|v2\.0)$`)
)

func joined(segments []string) string { return strings.Join(append(slices.Clip(segments), ""), "/") }

func (m *minter) Transport() http.RoundTripper { return m.transport() }

// Inspect names a call, refuses one that could make or show a credential, and answers for the catalog itself.
func (m *minter) Inspect(call *provider.Call) (provider.Operation, error) {
	name, err := m.operationName(call)
	named := provider.Operation{Name: name}
	if err != nil {
		return named, err
	}
	s := call.Session
	method, target := call.Grant.Request()
	path, atKeystone := m.identityPath(target, s.OpenStack)
	reads := method == http.MethodGet || method == http.MethodHead
	switch {
	case revealing.MatchString(joined(target.Segments)):
		return named, fault.New(fault.RequestNotAllowed,
			"%s %s could create or reveal a credential, so it is never relayed",
			method, printable.Clip(target.Path(), 200))
	case !atKeystone, reads && harmless.MatchString(path):
		return named, nil
	case method == http.MethodGet && path == "v3/auth/catalog/":
		var d struct{ Token description }
		if err := json.Unmarshal(s.Description, &d); err != nil {
			return named, err
		}
		answer, err := json.Marshal(map[string][]service{"catalog": d.Token.Catalog})
		return provider.Operation{Name: name, Answer: answer}, err
	}
	return named, fault.New(fault.RequestNotAllowed,
		"%s %s is not relayed: of Keystone, a caller may only read versions, regions, projects, domains, limits, a "+
			"user and the catalog",
		method, printable.Clip(target.Path(), 200))
}

// Observe knows that Keystone says 404 to a token whose application credential was deleted.
func (m *minter) Observe(call *provider.Call, status int, _ http.Header) bool {
	_, target := call.Grant.Request()
	_, atKeystone := m.identityPath(target, call.Session.OpenStack)
	return status == http.StatusUnauthorized || status == http.StatusNotFound && atKeystone
}

// identityPath returns what follows Keystone's unversioned URL, if the target is Keystone's.
func (m *minter) identityPath(target endpoint.Target, s *provider.OpenStack) (path string, ok bool) {
	for _, url := range append([]endpoint.URL{m.keystone.url}, s.Identity...) {
		base := url
		if i := strings.LastIndexByte(url.Path(), '/'); i >= 0 && versioned.MatchString(url.Path()[i+1:]) {
			base, _ = endpoint.Parse(url.Origin() + url.Path()[:i]) // Part of a valid URL.
		}
		below, under := target.Below(base)
		if !under {
			continue
		}
		// Other services may share Keystone's host, or even its path.
		isKeystones := len(below) == 0 || versioned.MatchString(below[0]) ||
			base.Path() != "" && !hasService(s, base.String()+"/"+below[0])
		// Of two readings, the one with the longer base is that of the server that answers.
		if reading := joined(below); isKeystones && (!ok || len(reading) < len(path)) {
			path, ok = reading, true
		}
	}
	return path, ok
}

// hasService reports whether the catalog has another service than Keystone at or under a URL.
func hasService(s *provider.OpenStack, url string) bool {
	return slices.ContainsFunc(s.Catalog, func(e provider.CatalogEndpoint) bool {
		return !service{Type: e.Type}.isIdentity() && strings.HasPrefix(e.URL+"/", url+"/")
	})
}
