// Package ref holds the references by which a caller selects a Credential.
package ref

import (
	"errors"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

// Kind is what a reference selects by. It is the prefix of the written form.
type Kind string

// The kinds of reference.
const (
	Name   Kind = ""
	Env    Kind = "env:"
	Secret Kind = "secret:"
	Role   Kind = "arn:"
)

// A Ref is a reference. It may be malformed: see Check.
type Ref struct {
	Kind      Kind
	Namespace string // of a Secret
	Name      string
}

// NameRule says what IsName accepts.
const NameRule = "up to 253 lower-case letters, digits, - and ., with a letter or digit at each end"

// Parse reads "env:NAME", "secret:NAMESPACE/NAME", an AWS role's ARN or a Credential's name.
func Parse(s string) (Ref, error) {
	s = strings.TrimSpace(s)
	r := Ref{Name: s}
	if name, ok := strings.CutPrefix(s, string(Env)); ok {
		r = Ref{Kind: Env, Name: name}
	} else if path, ok := strings.CutPrefix(s, string(Secret)); ok {
		r.Kind = Secret
		r.Namespace, r.Name, _ = strings.Cut(path, "/")
	} else if strings.HasPrefix(s, string(Role)) {
		r.Kind = Role
	}
	return r, r.Check()
}

// Check says what is wrong with r, without quoting it.
func (r Ref) Check() error {
	switch {
	case r.Kind == Env && !isVariable(r.Name):
		return errors.New("an env-ref is a variable name such as MACHINE_ACME: up to 253 letters, digits and _")
	case r.Kind == Secret && (!IsName(r.Namespace) || !IsName(r.Name)):
		return errors.New("a secret-ref needs a namespace and a name, each of " + NameRule)
	case r.Kind == Role && !awsname.IsRole(r.Name):
		return errors.New("a role is an ARN such as arn:aws:iam::111122223333:role/machines")
	case r.Kind == Name && !IsName(r.Name):
		return errors.New("a reference is env:NAME, secret:NAMESPACE/NAME, or a Credential's name (" + NameRule + ")")
	}
	return nil
}

func (r Ref) String() string {
	switch r.Kind {
	case Secret:
		return string(Secret) + r.Namespace + "/" + r.Name
	case Env:
		return string(Env) + r.Name
	default:
		return r.Name
	}
}

// IsName reports whether s can name a Kubernetes object. Such a name is safe
// as one element of a path.
func IsName(s string) bool {
	return s != "" && len(s) <= 253 && strings.Trim(s, "-.") == s &&
		strings.TrimLeft(s, "abcdefghijklmnopqrstuvwxyz0123456789-.") == ""
}

func isVariable(s string) bool {
	return s != "" && len(s) <= 253 &&
		strings.TrimLeft(s, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_") == ""
}
