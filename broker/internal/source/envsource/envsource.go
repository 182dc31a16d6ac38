// Package envsource reads roots from the broker's environment.
package envsource

import (
	"context"
	"errors"
	"fmt"

	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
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
	endings := append([]string{f.Name}, f.Variables...)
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
	if f.ClientPrefix == "" {
		return found, nil
	}
	// NAME_OS_PASSWORD is never used, since it may be the password of another root, NAME_OS.
	for _, ending := range endings {
		name := prefix + f.ClientPrefix + ending
		if value, err := f.Parse([]byte(getenv(name))); err == nil && value.Reveal() != found.Reveal() {
			return secret.Value{}, fmt.Errorf("the variable %s is not read; rename it to %s", name, prefix+f.Name)
		}
	}
	return found, nil
}
