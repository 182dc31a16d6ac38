package providers

import (
	"slices"
	"strings"
)

// Secrecy says what of a field's value must be kept from callers.
type Secrecy int

const (
	// Secret is all of it. A field that is not declared is secret.
	Secret Secrecy = iota
	// Public is none of it: the field names an account, and proves nothing.
	Public
	// BasicUser is the user of basic authentication. It is the key if the password is a dummy.
	BasicUser
	// BasicPassword is the password of basic authentication, which may be a dummy.
	BasicPassword
	// BasicPair is USER:PASSWORD or a key alone. Beside a BasicUser, it is the password.
	BasicPair
)

// A Field is one part of a root.
type Field struct {
	// Name is the end of the field's variable in an envRef, such as ACCESS_KEY_ID.
	Name    string
	Secrecy Secrecy
	// Variables are where the provider's clients and controllers look for the field.
	Variables []string
}

func secret(name string, variables ...string) Field { return Field{name, Secret, variables} }
func public(name string, variables ...string) Field { return Field{name, Public, variables} }

// SecrecyOf returns what a provider declares of a field.
func SecrecyOf(provider, field string) Secrecy {
	for _, p := range table {
		for _, f := range p.Fields {
			if p.Name == provider && f.Name == field {
				return f.Secrecy
			}
		}
	}
	return Secret
}

// IsSecretVariable reports whether a variable may hold a secret field: under a name that
// clients read, or as MACHINE_..._FIELD, which is how the broker's environment has it.
func IsSecretVariable(name string) bool {
	for _, p := range table {
		for _, f := range p.Fields {
			inEnvRef := strings.HasPrefix(name, "MACHINE_") && strings.HasSuffix(name, "_"+f.Name)
			if f.Secrecy != Public && (inEnvRef || slices.Contains(f.Variables, name)) {
				return true
			}
		}
	}
	return false
}
