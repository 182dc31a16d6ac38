// Package envsource reads roots from the broker's environment.
package envsource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// A Source is a function like os.Getenv.
type Source func(name string) string

// Read returns the variables NAME_FIELD of an env-ref.
func (getenv Source) Read(_ context.Context, doc *config.Credential, fields []root.Field) (root.Root, error) {
	found, err := root.Assemble(fields, func(f root.Field) (secret.Value, error) {
		return getenv.field(doc.Source.Name+"_", f)
	}, func(f root.Field) string {
		return fmt.Sprintf("set the variable %s_%s in the broker's environment", doc.Source.Name, f.Name)
	})
	if err != nil {
		return found, err
	}
	err = found.CheckConditions(doc, func(name string) string { return getenv(doc.Source.Name + "_" + name) })
	if err != nil {
		return found, fmt.Errorf("among the variables that begin with %s_, %w", doc.Source.Name, err)
	}
	return found, nil
}

// field returns the value that a field has under any of its names.
func (getenv Source) field(prefix string, f root.Field) (secret.Value, error) {
	var found secret.Value
	var foundIn string
	endings := []string{f.Name}
	for _, ending := range f.Variables {
		if !getenv.isAnotherClouds(prefix, ending) {
			endings = append(endings, ending)
		}
	}
	for _, ending := range endings {
		name := prefix + ending
		value, err := f.Parse([]byte(getenv(name)))
		switch {
		case errors.Is(err, textfile.ErrEmpty):
		case err != nil:
			return secret.Value{}, fmt.Errorf("the variable %s %w", name, err)
		case !found.Empty() && found.Reveal() != value.Reveal():
			return secret.Value{}, fmt.Errorf("the variables %s and %s differ; keep one", foundIn, name)
		default:
			found, foundIn = value, name
		}
	}
	if f.ClientPrefix == "" || getenv.hasRoot(prefix) && getenv.hasRoot(prefix+f.ClientPrefix) {
		return found, nil
	}
	// NAME_OS_PASSWORD is never used, since it may belong to a root NAME_OS. Unless both are roots, it is a slip.
	for _, ending := range endings {
		name := prefix + f.ClientPrefix + ending
		if value, err := f.Parse([]byte(getenv(name))); err == nil && value.Reveal() != found.Reveal() {
			return secret.Value{}, fmt.Errorf("the variable %s is not read; rename it to %s", name, prefix+f.Name)
		}
	}
	return found, nil
}

// isAnotherClouds reports whether a variable is a field of a root that shares the prefix, as TENANT_ID is of Azure's.
func (getenv Source) isAnotherClouds(prefix, ending string) bool {
	return slices.ContainsFunc(providers.Served(), func(p providers.Provider) bool {
		hasField := slices.ContainsFunc(p.Fields, func(f providers.Field) bool { return f.Name == ending })
		return hasField && getenv.hasOwnSecret(prefix, p)
	})
}

// hasRoot reports whether the secret of any provider is set under a prefix.
func (getenv Source) hasRoot(prefix string) bool {
	return slices.ContainsFunc(providers.Served(), func(p providers.Provider) bool {
		return len(getenv.secrets(prefix, p)) > 0
	})
}

// hasOwnSecret leaves out a name such as PASSWORD, which several providers have.
func (getenv Source) hasOwnSecret(prefix string, p providers.Provider) bool {
	own := getenv.secrets(prefix, p)
	for _, other := range providers.Served() {
		if other.Name != p.Name {
			theirs := getenv.secrets(prefix, other)
			own = slices.DeleteFunc(own, func(name string) bool { return slices.Contains(theirs, name) })
		}
	}
	return len(own) > 0
}

// secrets returns the names of a provider's secret fields that are set under a prefix.
func (getenv Source) secrets(prefix string, p providers.Provider) (names []string) {
	for _, f := range p.Fields {
		if f.Secrecy != providers.Public && strings.TrimSpace(getenv(prefix+f.Name)) != "" {
			names = append(names, f.Name)
		}
	}
	return names
}
