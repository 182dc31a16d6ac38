// Package root holds the long-lived keys that sessions are minted from.
package root

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/providers/rootform"
	"github.com/credbroker/credbroker/internal/secret"
)

// A Field is one part of a root, as a provider asks for it. Package rootform has its names in a Secret.
type Field struct {
	// Name is the end of the variable's name, such as ACCESS_KEY_ID.
	Name     string
	Optional bool
	// GuessableBelow is the length under which a person may have chosen the value.
	// Such a value is left out of the version that others see, or they could test guesses against it.
	GuessableBelow int
	// Added says that roots were in use before the field existed. While it is absent, their versions stay the same.
	Added bool
	// Variables are other endings of the variable's name that mean the same.
	Variables []string
	// ClientPrefix is what the cloud's own clients put before the name, such as OS_.
	ClientPrefix string
	// Scope says that the value chooses where sessions act, as a project does, and not who logs in.
	Scope bool

	// These are set by [Declared].
	provider string
	secrecy  providers.Secrecy
	// stamp is set by [Stamped].
	stamp adoption.Stamp
}

// Parse returns the value in a source's bytes. Its errors read on from the name of the source.
func (f Field) Parse(raw []byte) (secret.Value, error) {
	return rootform.ParseValue(f.provider, f.Name, raw)
}

// AsScope returns the field with Scope set.
func (f Field) AsScope() Field {
	f.Scope = true
	return f
}

// Always is the GuessableBelow of a password.
const Always = math.MaxInt

// A Version identifies a root's values without revealing them. Versions can be compared with ==.
type Version struct {
	shown string
	whole [sha256.Size]byte
	scope [sha256.Size]byte
}

// SameScope reports whether two roots agree in every field that is a [Field.Scope], and in their CA.
func (v Version) SameScope(other Version) bool { return v.scope == other.scope }

// String returns the part that may be shown and stored.
func (v Version) String() string { return v.shown }

// A Root is the fields that one source held at one moment.
type Root struct {
	Version Version
	// ChangedAt is when the values were last written, as far as the source tells. It is zero if it does not.
	ChangedAt time.Time
	// Warning is an ErrWrongType that the operator has chosen to let pass, or nil.
	Warning error
	// Form says for a message what was read from a Secret. It is empty for other sources.
	Form string
	// CA is PEM text of CAs to trust besides the system's, for this root's own connections. It is empty if the
	// document has a caBundle.
	CA string
	// Unused has a warning for each setting of the source that has no effect.
	Unused []string
	fields []Field
	values map[string]secret.Value
	// spare are the secrets in the source that the login does not use, such as those of another profile.
	spare []secret.Value
}

// Errors of sources. They read on from the name of one.
var (
	ErrWrongType = errors.New("has the wrong type")
	ErrTransient = errors.New("cannot be fetched at present")
)

// Ambient stands for the broker's own cloud identity, which the provider fetches.
var Ambient = Root{Version: Version{shown: "ambient"}}

// Assemble makes a Root of what lookup returns for each field. For a field that
// is absent, lookup returns an empty value, and missing says so in words.
func Assemble(fields []Field, lookup func(Field) (secret.Value, error), missing func(Field) string) (Root, error) {
	r := Root{fields: fields, values: make(map[string]secret.Value, len(fields))}
	shown, whole, scope := sha256.New(), sha256.New(), sha256.New()
	var problems []string
	for _, f := range fields {
		value, err := lookup(f)
		if err != nil {
			problems = append(problems, err.Error())
		} else if value.Empty() && !f.Optional {
			problems = append(problems, missing(f))
		}
		r.values[f.Name] = value
		_, _ = whole.Write(f.inVersion(value))
		if f.Scope {
			_, _ = scope.Write(f.inVersion(value))
		}
		if len(value.Reveal()) >= f.GuessableBelow {
			_, _ = shown.Write(f.inVersion(value))
		}
	}
	if problems != nil {
		return Root{}, errors.New(strings.Join(problems, "; "))
	}
	r.Version = Version{
		shown: hex.EncodeToString(shown.Sum(nil)[:6]),
		whole: [sha256.Size]byte(whole.Sum(nil)),
		scope: [sha256.Size]byte(scope.Sum(nil)),
	}
	return r, nil
}

// inVersion returns what a value of the field adds to a root's version.
func (f Field) inVersion(value secret.Value) []byte {
	switch {
	case !f.Added:
		return fmt.Appendf(nil, "%q", value.Reveal())
	case value.Empty():
		return nil
	}
	return fmt.Appendf(nil, "%s=%q", f.Name, value.Reveal())
}

// Get returns a field's value. It is empty if an optional field is absent.
func (r Root) Get(f Field) secret.Value { return r.values[f.Name] }

// Decoded returns the bytes of a certificate or a key file, whether or not the source had them in base64.
func (r Root) Decoded(f Field) []byte { return rootform.Decoded(r.Get(f)) }
