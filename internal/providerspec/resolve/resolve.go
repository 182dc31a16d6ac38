// Package resolve decides whose credential a provider spec may be used with. It
// reads documents and never a root, so a dry run is the same code as a real one.
package resolve

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/ref"
)

// A Question is a caller's spec.
type Question struct {
	Policy *authz.Policy
	Caller authz.Caller
	// Scope, unless nil, hides the Credentials of other tenants.
	Scope *authz.Scope
	Spec  []byte
	// Unmodified asks what a controller would do that knows only the agent.
	Unmodified bool
	// Intercepted asks that about a controller that holds a placeholder, behind an intercepting agent.
	Intercepted bool
	// Only, unless empty, is the name of the one Credential to consider.
	Only string
}

// A Plan is the answer to a Question.
type Plan struct {
	// Denial is nil if the spec may be used.
	Denial *fault.Error
	// Credential is nil if the spec has the tenant's own, or needs none. It may be set beside a Denial.
	Credential *config.Credential
	// Endpoint is the entry of the allowlist that the controller will call.
	Endpoint endpoint.URL
	Relayed  bool
	// Spec is what the controller is to use.
	Spec  []byte
	Notes []string

	// pending are the values that only a session can confirm.
	pending []providerspec.Field
}

type resolver struct {
	Question
	Plan
	spec  *providerspec.Spec
	cloud cloud
}

// Decide answers a Question.
func Decide(q Question) Plan {
	spec, err := providerspec.Parse(q.Spec)
	if err != nil {
		return Plan{Denial: fault.From(err)}
	}
	q.Unmodified = q.Unmodified || q.Intercepted
	r := &resolver{Question: q, spec: spec, cloud: cloudOf(spec.Provider.Kind)}
	if denial := r.decide(); denial != nil {
		return Plan{Denial: denial, Credential: r.Credential, Notes: r.Notes}
	}
	r.Plan.Spec = r.spec.JSON()
	return r.Plan
}

func (r *resolver) decide() *fault.Error {
	if f := r.find(func(f *providerspec.Field) bool { return f.Reference.Kind != "" }); f != nil {
		return f.Refuse(fault.InvalidRequest,
			"refers to a %s of the tenant's; look it up, and send its value", f.Reference.Kind)
	}
	if len(r.spec.Fields) == 0 {
		r.note("the provider %s calls no cloud, and needs no credential", r.spec.Provider.Name)
		return nil
	}
	if r.Unmodified {
		r.readAsController()
	}
	if own := r.find(func(f *providerspec.Field) bool { return r.isCredential(f) && !f.Text.Empty() }); own != nil {
		return r.checkTenantsOwn(own)
	}
	if denial := r.choose(); denial != nil {
		return denial
	}
	if denial := r.steer(); denial != nil {
		return denial
	}
	decision := r.Policy.Pairs(r.Caller, ref.Ref{Name: r.Credential.Name}, r.Endpoint)
	if decision.Denial != nil {
		return decision.Denial
	}
	r.Endpoint = decision.Grant.Endpoint()
	r.Relayed = r.Caller.OnlyRelayed(r.Credential) || r.Intercepted || r.Unmodified && r.cloud.relayedByPresets()
	if r.Unmodified && r.Relayed {
		if denial := r.checkRelayedCalls(decision.Profiles); denial != nil {
			return denial
		}
	}
	for _, f := range r.spec.Fields {
		if f.Role.IsCredential() || f.EnvRef != "" || f.Text.Empty() {
			r.spec.Set(f, "")
		}
	}
	return nil
}

func (r *resolver) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// isCredential reports whether a field is a part of the credential. Beside a placeholder, a Directory only steers.
func (r *resolver) isCredential(f *providerspec.Field) bool {
	return f.Role.IsCredential() && (!r.Intercepted || f.Role != providerspec.Directory)
}

func (r *resolver) find(matches func(*providerspec.Field) bool) *providerspec.Field {
	if i := slices.IndexFunc(r.spec.Fields, matches); i >= 0 {
		return r.spec.Fields[i]
	}
	return nil
}

// field returns nil if the provider has no field with that role.
func (r *resolver) field(role providerspec.Role) *providerspec.Field {
	return r.find(func(f *providerspec.Field) bool { return f.Role == role })
}

// named returns a field that the provider is known to have.
func (r *resolver) named(path string) *providerspec.Field {
	return r.find(func(f *providerspec.Field) bool { return f.Path == path })
}

// set gives a value to the field with a role, if the provider has one.
func (r *resolver) set(role providerspec.Role, text string) {
	if f := r.field(role); f != nil {
		r.spec.Set(f, text)
	}
}

// listed returns the Credentials that list the caller.
func (r *resolver) listed() []*config.Credential {
	return slices.DeleteFunc(r.Policy.Credentials(r.Caller, "", math.MaxInt32/2), func(doc *config.Credential) bool {
		return r.Scope != nil && !r.Scope.Has(doc.Tenant) || r.Only != "" && doc.Name != r.Only
	})
}

// serves reports whether a Credential is for the spec's provider.
func (r *resolver) serves(doc *config.Credential) bool {
	kind := doc.Provider()
	return (kind == r.spec.Provider.Kind || kind == r.spec.Provider.ServedAs) && cloudOf(kind).serves(r, doc)
}

// serving returns the caller's Credentials for the spec's provider.
func (r *resolver) serving() []*config.Credential {
	return slices.DeleteFunc(r.listed(), func(doc *config.Credential) bool { return !r.serves(doc) })
}

// api returns the Credential's endpoint at the provider's own API.
func (r *resolver) api(doc *config.Credential) (endpoint.URL, bool) {
	api, _ := endpoint.Parse(r.spec.Provider.API) // Without one, it is zero and matches nothing.
	if i := slices.IndexFunc(doc.Endpoints,
		func(url endpoint.URL) bool { return url.Covers(api) || api.Covers(url) }); i >= 0 {
		return doc.Endpoints[i], true
	}
	return doc.Endpoints[0], false
}

// choose finds the one Credential that the env-refs select, or else the caller's one for the provider.
func (r *resolver) choose() *fault.Error {
	listed := r.listed()
	if len(listed) == 0 && r.Only != "" {
		r.note("no Credential of that name lists this subject; check the spelling of both")
	} else if len(listed) == 0 {
		r.note("no Credential lists this subject at all; check its spelling")
	}
	var first *providerspec.Field
	for _, f := range r.spec.Fields {
		if f.EnvRef == "" {
			continue
		}
		sources := r.spec.Provider.Sources(f.EnvRef)
		doc, denial := only(f, "has an env-ref that selects", listed, func(doc *config.Credential) bool {
			return doc.Source.Kind == ref.Env && slices.Contains(sources, doc.Source.Name) && r.serves(doc)
		})
		if denial != nil {
			return r.unserved(denial)
		} else if first != nil && doc != r.Credential {
			return f.Refuse(fault.SpecRefused,
				"selects Credential %q, and %s selects %q; all fields must come from one", doc.Name, first.Path, r.Credential.Name)
		}
		first, r.Credential = f, doc
	}
	if first != nil {
		return nil
	}
	var denial *fault.Error
	r.Credential, denial = r.cloud.choose(r, listed)
	if denial == nil && r.Intercepted && len(r.serving()) > 1 {
		r.note("this holds if the controller has the placeholder of %q; name another with --credential",
			r.Credential.Name)
	}
	return denial
}

func only(
	f *providerspec.Field, verb string, docs []*config.Credential, matches func(*config.Credential) bool,
) (*config.Credential, *fault.Error) {
	var names []string
	var found *config.Credential
	for _, doc := range docs {
		if matches(doc) && len(names) < 20 {
			found, names = doc, append(names, doc.Name)
		}
	}
	switch len(names) {
	case 0:
		return nil, f.Refuse(fault.NotAllowed, "%s no Credential that lists this caller and serves the provider", verb)
	case 1:
		return found, nil
	}
	return nil, f.Refuse(fault.AmbiguousReference,
		"%s more than one Credential: %s; select one with an env-ref, or behind the agent with --credential",
		verb, strings.Join(names, ", "))
}

// unserved names the steering field, if there is one, where no Credential could pair it.
func (r *resolver) unserved(denial *fault.Error) *fault.Error {
	if denial == nil || denial.Reason != fault.NotAllowed {
		return denial
	}
	steers := func(f *providerspec.Field) bool {
		return f.Role >= providerspec.Server && !f.Text.Empty() && !isOff(f)
	}
	if f := r.find(steers); f != nil {
		return f.Refuse(fault.NotAllowed,
			"steers the connection, the spec has no credential of the tenant's own, and no Credential of this "+
				"caller serves it")
	}
	return denial
}
