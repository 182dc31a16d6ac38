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
	return root.Assemble(fields, func(f root.Field) (secret.Value, error) {
		name := doc.Source.Name + "_" + f.Name
		value, err := f.Parse([]byte(getenv(name)))
		if err != nil && !errors.Is(err, textfile.ErrEmpty) {
			return secret.Value{}, fmt.Errorf("the variable %s %w", name, err)
		}
		return value, nil
	}, func(f root.Field) string {
		return fmt.Sprintf("set the variable %s_%s in the broker's environment", doc.Source.Name, f.Name)
	})
}
