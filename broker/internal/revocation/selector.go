package revocation

import (
	"fmt"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/store"
)

// A Selector is what an operator means to list, revoke or suspend.
type Selector struct {
	store.Selector
	LeaseID string
}

// A field is one part of a Selector, under the name of credctl's flag.
type field struct{ flag, value string }

// names returns the fields that must be names, as those of documents are.
func (s Selector) names() []field {
	return []field{{"tenant", s.Tenant}, {"credential", s.Credential}, {"issuer", s.Issuer}}
}

func (s Selector) fields() []field {
	return append(s.names(), field{"source", s.Source}, field{"subject", s.Subject}, field{"lease", s.LeaseID})
}

// String returns the selector as credctl's flags.
func (s Selector) String() string {
	var words []string
	for _, f := range s.fields() {
		if f.value != "" {
			words = append(words, fmt.Sprintf("--%s %s", f.flag, f.value))
		}
	}
	return strings.Join(words, " ")
}

// CheckSelector refuses what could never match, since a revoke that is misspelt must not look done.
// It also refuses a placeholder, since a selector is logged and stored.
func CheckSelector(s Selector) error {
	for _, f := range s.fields() {
		if placeholder.HoldsSecret(f.value) {
			return fault.New(fault.InvalidRequest, "the %s holds a placeholder, which selects nothing; "+
				"give the name of its Credential or tenant, as 'credctl status' lists them", f.flag)
		}
	}
	for _, f := range s.names() {
		if f.value != "" && !ref.IsName(f.value) {
			return fault.New(fault.InvalidRequest, "the %s must be a name of %s", f.flag, ref.NameRule)
		}
	}
	switch {
	case s.Source != "" && !isSource(s.Source):
		return fault.New(fault.InvalidRequest, "the source must be env:NAME, secret:NAMESPACE/NAME or ambient")
	case s.LeaseID != "" && !store.IsLeaseID(s.LeaseID):
		return fault.New(fault.InvalidRequest,
			"a lease id is 28 hex digits; 'credctl leases --access-key-id KEY_ID' finds that of a session")
	case s.Issuer != "" && s.Subject == "":
		return fault.New(fault.InvalidRequest, "an issuer only narrows a subject; give one")
	case strings.Contains(s.Subject, "*"):
		return fault.New(fault.InvalidRequest,
			"a selector has no wildcards; give one subject in full, or select by Credential or tenant")
	}
	return record.CheckText("subject", s.Subject, config.MaxSubject)
}

func isSource(text string) bool {
	if text == "ambient" {
		return true
	}
	source, err := ref.Parse(text)
	return err == nil && source.String() == text && (source.Kind == ref.Env || source.Kind == ref.Secret)
}

// matches reports whether the selector fits any caller of a Credential.
func (s Selector) matches(doc *config.Credential) bool {
	return (s.Tenant == "" || s.Tenant == doc.Tenant) && (s.Credential == "" || s.Credential == doc.Name) &&
		(s.Source == "" || s.Source == doc.SourceName()) && (s.Subject == "" || authz.Lists(doc, s.Issuer, s.Subject))
}

// countMatches returns how many of a scope's Credentials the selector fits.
func (s Selector) countMatches(state *snapshot.State, scope authz.Scope) (n int) {
	for e := range state.Entries("") {
		if scope.Has(e.Doc.Tenant) && s.matches(e.Doc) {
			n++
		}
	}
	return n
}
