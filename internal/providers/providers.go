// Package providers is the one table of providers. For each, it says which field of a Credential
// selects it, how its sessions reach a caller, and which fields of its root are secret.
//
// It is only data, so that the agent can link it. docs/adding-a-provider.md says how to add a row.
package providers

import (
	"cmp"
	"strings"
)

// A Provider is a cloud, or a way to log in to an API.
type Provider struct {
	// Name identifies the row.
	Name string
	// SpecField is the provider's field in a Credential's spec. It is empty if the broker has no code for the provider.
	SpecField string
	// Title is the provider's name in messages.
	Title string
	// HandedOut says that a caller can be given the sessions. The broker can relay with those of every provider.
	HandedOut bool
	// Describable says that a caller may learn what its relayed session is, without the secret.
	Describable bool

	// MachineName is the cloudProvider of a Machine, if that is not the Name.
	MachineName string
	// ServedAs is the SpecField of another provider, whose Credentials serve the Machines of this one.
	// If this one has a SpecField too, both kinds do.
	ServedAs string

	// Fields are the parts of the root.
	Fields []Field
}

// Served returns the providers that have a field in a Credential's spec.
func Served() []Provider {
	var served []Provider
	for _, p := range table {
		if p.SpecField != "" {
			served = append(served, p)
		}
	}
	return served
}

// ForMachines returns the SpecField of the Credentials that serve a Machine's cloudProvider, or "" if none can.
func ForMachines(cloudProvider string) string {
	p := forMachines(cloudProvider)
	return cmp.Or(p.SpecField, p.ServedAs)
}

// ServedAs returns the ServedAs of a Machine's cloudProvider.
func ServedAs(cloudProvider string) string { return forMachines(cloudProvider).ServedAs }

func forMachines(cloudProvider string) Provider {
	for _, p := range table {
		if cmp.Or(p.MachineName, p.Name) == cloudProvider {
			return p
		}
	}
	return Provider{}
}

// SpecFields lists every SpecField for a message, as in "a, b and c".
func SpecFields() string {
	return list("and", func(p Provider) (string, bool) { return p.SpecField, true })
}

// DescribableTitles lists the Describable providers for a message, as in "A or B".
func DescribableTitles() string {
	return list("or", func(p Provider) (string, bool) { return p.Title, p.Describable })
}

func list(conjunction string, pick func(Provider) (word string, ok bool)) string {
	var words []string
	for _, p := range Served() {
		if word, ok := pick(p); ok {
			words = append(words, word)
		}
	}
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}
