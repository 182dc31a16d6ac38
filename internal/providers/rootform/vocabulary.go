package rootform

import (
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/providers"
	"github.com/credbroker/credbroker/internal/secret"
)

// A vocabulary is the names that bear on one provider's login. Every other name is ignored.
type vocabulary struct {
	provider string
	// prefix may stand before any name, as OS does in OS_PASSWORD.
	prefix string
	// afterHost, unless nil, matches a key that begins with a host. Its one group names the term, after HOST_.
	afterHost *regexp.Regexp
	terms     []*term
	files     []file
	// inFiles has how the provider's files spell the fields that a root must have.
	inFiles map[string]string
	// signs tell this provider's separate keys from those of later vocabularies: one term of each list is set.
	// If there is a fits, only a value that it accepts counts.
	signs [][]string
	fits  func(value string) bool
	// within, unless nil, returns the secrets inside a document, which are the same in another one.
	within func(document []byte) []string

	byName map[string]*term
}

// A term is one meaning. It is a field of the root, or else a condition on the login.
type term struct {
	// names match whatever their case and separators.
	names       []string
	onlyInFiles bool
	// isDocument says that the value may have many lines, or be binary.
	isDocument bool

	field string
	// isFallback makes this term count only if no other gives the field a value.
	isFallback bool
	// isIdentity says that the field tells who logs in, so that a placeholder needs its own.
	isIdentity bool
	// successor is the field that a placeholder has instead of this one.
	successor string
	// spellings are the names under which the field is written as a successor.
	spellings []string

	// accepts reports whether the broker does what a condition says. If it is nil, the broker never does.
	accepts func(claim) bool
	// refusal reads on from the name of a setting that is not accepted.
	refusal string
	// onlyWarns says that the login is the same without the setting, so that it is tried all the same.
	onlyWarns bool
	// isCA says that the value may hold certificates for [Root.CA].
	isCA     bool
	isSecret bool
}

// A file is a format, and the keys that hold one.
type file struct {
	format *format
	keys   []string
	// isGeneric says that such a key may hold something else.
	isGeneric bool
}

func field(names ...string) *term { return &term{names: names, field: names[0]} }

func identity(names ...string) *term { return &term{names: names, field: names[0], isIdentity: true} }

func fallback(field string, names ...string) *term {
	return &term{names: names, field: field, isFallback: true}
}

func refused(refusal string, names ...string) *term { return &term{names: names, refusal: refusal} }

func checked(accepts func(claim) bool, refusal string, names ...string) *term {
	return &term{names: names, accepts: accepts, refusal: refusal}
}

func (t *term) isRefused() bool { return t.field == "" && t.accepts == nil }

func (t *term) document() *term {
	t.isDocument = true
	return t
}

func (t *term) secret() *term {
	t.isSecret = true
	return t
}

func (t *term) warns() *term {
	t.onlyWarns = true
	return t
}

func (t *term) ca() *term {
	t.isCA = true
	return t
}

func (t *term) inFiles() *term {
	t.onlyInFiles = true
	return t
}

func (t *term) succeededBy(field string) *term {
	t.successor = field
	return t
}

func (t *term) spelled(spellings ...string) *term {
	t.spellings = spellings
	return t
}

var (
	separators = strings.NewReplacer("_", "", "-", "", ".", "")
	plainName  = regexp.MustCompile(`^[a-z_]{1,40}$`)
)

func fold(name string) string { return strings.ToLower(separators.Replace(name)) }

func indexed(all ...*vocabulary) []*vocabulary {
	for _, v := range all {
		v.byName = map[string]*term{}
		for _, t := range v.terms {
			for _, name := range t.names {
				v.byName[fold(name)] = t
				if !t.onlyInFiles {
					v.byName[fold(v.prefix+name)] = t
				}
			}
		}
	}
	return all
}

// vocabularyOf returns an empty vocabulary for a provider that has none.
func vocabularyOf(provider string) *vocabulary {
	for _, v := range vocabularies {
		if v.provider == provider {
			return v
		}
	}
	return &vocabulary{provider: provider}
}

func (v *vocabulary) termOf(name string, isInFile bool) *term {
	if v.afterHost != nil {
		name = v.afterHost.ReplaceAllString(name, "HOST_$1")
	}
	t := v.byName[fold(name)]
	if t == nil || t.onlyInFiles && !isInFile {
		return nil
	}
	return t
}

func (v *vocabulary) fileUnder(key string) *file {
	key = fold(key)
	for i, f := range v.files {
		if slices.ContainsFunc(f.keys, func(known string) bool { return fold(known) == key }) {
			return &v.files[i]
		}
	}
	return nil
}

func (v *vocabulary) isSecret(t *term) bool {
	if t.field == "" {
		return t.isSecret
	}
	secrecy := providers.SecrecyOf(v.provider, t.field)
	return secrecy != providers.Public && secrecy != providers.BasicUser
}

func (v *vocabulary) holdsSecret(s *setting) bool {
	return s.term != nil && s.value != "" && v.isSecret(s.term)
}

func (v *vocabulary) secretsWithin(value string) []string {
	if v.within == nil {
		return nil
	}
	return v.within(Decoded(secret.New(value)))
}
