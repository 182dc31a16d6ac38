package snapshot

import (
	"cmp"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/config"
)

const (
	issuerKind     = "Issuer"
	credentialKind = "Credential"
	bootstrapKind  = "Bootstrap"
)

// ResourceKinds returns the kinds of custom resource, each after those that it names.
func ResourceKinds() []string {
	return []string{issuerKind, config.TemplateKind, credentialKind, "Operator", bootstrapKind}
}

// An ID tells Resources apart.
type ID struct {
	Kind, Name string
	// Template is empty for a custom resource.
	Template string
}

// YieldID returns the ID of what a template yields for the Secret with a name.
func YieldID(template, name string) ID { return ID{credentialKind, name, template} }

// A Resource is one generation of a custom resource, or of what a template yields for one Secret. It never changes.
//
// A name goes to a file before a custom resource, and to a custom resource before a yield, even if that custom
// resource is invalid. Two yields for one name grant nothing. A yield's Credential and Issuer stand or fall together,
// and no other document can list that Issuer.
type Resource struct {
	ID
	// Created decides between two that cannot both be in force, such as Issuers of the same callers. The older wins.
	Created time.Time
	// Set may be empty if Problems has an error.
	Set      config.Set
	Problems []config.Problem
}

func (r *Resource) isYield() bool { return r.Template != "" }

// byPrecedence puts custom resources before yields, and then the oldest first.
func byPrecedence(a, b *Resource) int {
	switch {
	case b.isYield() && !a.isYield():
		return -1
	case a.isYield() && !b.isYield():
		return +1
	}
	return cmp.Or(a.Created.Compare(b.Created), a.compare(b.ID))
}

func (id ID) compare(other ID) int {
	if id.Template != other.Template {
		return strings.Compare(id.Template, other.Template)
	}
	if id.Kind != other.Kind {
		return strings.Compare(id.Kind, other.Kind)
	}
	return strings.Compare(id.Name, other.Name)
}

// A Change is applied as a whole, Remove first.
type Change struct {
	Remove []ID
	// Put adds each Resource, or replaces the one that has its ID.
	Put []*Resource
}

// A Finding is what was found in a Resource. It never changes.
type Finding struct {
	*Resource
	// Report has an error unless the Resource is in force.
	Report config.Report
	// Overridden says that a yield is left out because a written Credential has its name.
	Overridden bool

	inForce bool
	own     []config.Problem // what is wrong with the Resource whatever the other documents are
	entry   *Entry           // of a Credential that is in force
}

// InForce reports whether the Resource's documents are part of the State.
func (f *Finding) InForce() bool { return f.inForce }

// A Delta is how a State differs from the one before it.
type Delta struct {
	// Judged has each Resource that is new, or in which something else is found than before.
	Judged []*Finding
	// A Credential that has changed is in both Removed and Added.
	Removed, Added []*Entry
	// Templates says that State.Templates has changed.
	Templates bool

	issuers []string // the names of those that have changed or gone
}
