package providerspec

import (
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/fault"
)

// A lookup returns one of these if it knows that there is nothing to find.
var (
	ErrNoObject = errors.New("it is not found in the cluster")
	ErrNoKey    = errors.New("it has no such key")
)

// A miss is a field whose reference gave no value. Its err is nil if the value is empty.
type miss struct {
	*Field
	reference Reference
	err       error
}

// isCertain reports whether the controller would get no value either.
func (m miss) isCertain() bool { return m.isEmpty() || errors.Is(m.err, ErrNoObject) }

// isEmpty reports whether the object was read, and has no value under the key.
func (m miss) isEmpty() bool { return m.err == nil || errors.Is(m.err, ErrNoKey) }

func (m miss) refuse() *fault.Error {
	r := m.reference
	if m.isEmpty() {
		return m.Refuse(fault.LookupFailed,
			"refers to a key that is missing or empty in the %s %s/%s", r.Kind, r.Namespace, r.Name)
	}
	return m.Refuse(fault.LookupFailed,
		"refers to the %s %s/%s, which cannot be read: %v", r.Kind, r.Namespace, r.Name, m.err)
}

// Inline puts what lookUp returns in the place of each reference in the table's fields. A reference that gives
// no value never leads to the platform's credential: it passes only beside a whole one of the tenant's own.
func (s *Spec) Inline(lookUp func(Reference) (string, error)) error {
	for _, m := range s.lookUpAll(lookUp) {
		isOptional := m.Variable != "" && m.Role != Keystone && m.Role != Server && m.Role != Proxy
		if !m.isEmpty() || !isOptional || !s.hasWholeCredential() {
			return m.refuse()
		}
	}
	return nil
}

// InlineAsController is Inline for an unmodified controller, which reads a variable where a reference gives no value.
// The notes say where it would.
func (s *Spec) InlineAsController(lookUp func(Reference) (string, error)) (notes []string, err error) {
	var inherited []string
	for _, m := range s.lookUpAll(lookUp) {
		switch {
		case !m.isCertain(), m.err != nil && m.Variable == "":
			return nil, m.refuse()
		case m.Variable != "":
			inherited = append(inherited, m.Path)
		}
	}
	if inherited == nil {
		return nil, nil
	}
	return []string{
		"a reference gives no value, so the controller reads its environment for " + strings.Join(inherited, ", "),
	}, nil
}

// lookUpAll replaces every reference. It returns those that gave no value, unless their fields have no effect.
func (s *Spec) lookUpAll(lookUp func(Reference) (string, error)) (misses []miss) {
	for _, f := range s.Fields {
		if f.Reference.Kind == "" {
			continue
		}
		text, err := lookUp(f.Reference)
		if err != nil || text == "" {
			misses = append(misses, miss{f, f.Reference, err})
			s.Set(f, "")
			continue
		}
		// The controller demands that of a value.
		if _, err := base64.StdEncoding.DecodeString(text); err != nil && f.Role == Kubeconfig {
			text = base64.StdEncoding.EncodeToString([]byte(text))
		}
		s.Set(f, text)
	}
	isMoot := func(m miss) bool { return s.IsOverridden(m.Field) && s.hasWholeCredential() }
	return slices.DeleteFunc(misses, isMoot)
}

func (s *Spec) hasWholeCredential() bool {
	return slices.ContainsFunc(s.Fields, func(f *Field) bool {
		isGap := func(other *Field) bool { return other.Set == f.Set && other.Text.Empty() }
		return f.Set != 0 && !slices.ContainsFunc(s.Fields, isGap)
	})
}
