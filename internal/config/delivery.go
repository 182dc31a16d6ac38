package config

import (
	"reflect"
	"slices"

	"github.com/credbroker/credbroker/internal/providers"
)

// A providerField joins a row of the table of providers to its field in CredentialSpec.
type providerField struct {
	providers.Provider
	index []int
}

var providerFields = findProviderFields()

func findProviderFields() []*providerField {
	spec := fieldsOf(reflect.TypeFor[CredentialSpec]())
	var found []*providerField
	for _, p := range providers.Served() {
		i := slices.Index(spec.names, p.SpecField)
		if i < 0 {
			panic("the table of providers names spec." + p.SpecField + "; add that field to CredentialSpec")
		}
		found = append(found, &providerField{p, spec.indexes[i]})
	}
	return found
}

// A relayOption is a provider's spec with which an operator can forbid handing out.
type relayOption interface{ relayOnly() bool }

// setProvider finds the spec's one provider field, and from that whether sessions may be handed out.
func (c *Credential) setProvider() {
	var chosen *providerField
	var chosenSpec any
	for _, p := range providerFields {
		field := reflect.ValueOf(&c.Spec).Elem().FieldByIndex(p.index)
		if field.IsNil() {
			continue
		}
		if chosen != nil {
			return
		}
		chosen, chosenSpec = p, field.Interface()
	}
	if chosen == nil {
		return
	}
	c.provider = chosen
	// Neither rules nor a profile would bind a caller that held the token.
	hasNoProfile := func(caller Caller) bool { return caller.Profile == "" }
	c.mayHandOut = chosen.HandedOut && c.Spec.Rules == nil && !c.Spec.RelayOnly &&
		slices.ContainsFunc(c.Spec.Callers, hasNoProfile)
	if option, ok := chosenSpec.(relayOption); ok && option.relayOnly() {
		c.mayHandOut = false
	}
}

// Provider returns the name of the spec's provider field, or "" unless it has exactly one.
func (c *Credential) Provider() string {
	if c.provider == nil {
		return ""
	}
	return c.provider.SpecField
}

// Relayed reports whether the broker can make calls with the Credential, as it can with every valid one.
// Other modules can reach it through package broker, so it stays.
func (c *Credential) Relayed() bool { return c.provider != nil }

// OnlyRelayed reports whether nothing of the Credential is ever handed out.
func (c *Credential) OnlyRelayed() bool { return !c.mayHandOut }

// Describable reports whether a caller may learn what its relayed session is.
func (c *Credential) Describable() bool { return c.provider != nil && c.provider.Describable }
