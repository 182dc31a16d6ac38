package rootform

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/secret"
)

// A secret under shortestSought bytes could be in another key by chance.
const shortestSought = 8

// A change is a setting's new name and value.
type change struct{ name, value string }

// Rewrite returns a Secret's data with a placeholder in place of the root that [Read] finds there. The placeholder
// has the names of the root's fields, as 'credctl placeholder' prints it. data is not changed.
//
// Each value goes where the root's was, and every other byte stays. A secret that the placeholder has nothing
// for, such as a session token, is emptied. Where the placeholder is of another kind, one name changes: a
// certificate's key becomes that of a client secret, and an application credential's name becomes its id.
//
// unwritten lists the placeholder's identities that the Secret has no place for, such as the CLIENT_ID that Cluster
// API keeps in another resource. The placeholder works only once the caller has put them there.
//
// Rewrite reads its result back. It fails if that is not as meant, or if a secret of the root is left in any key.
func Rewrite(provider string, data Data, entry string, placeholder map[string]string) (_ Data, unwritten []string, _ error) {
	r, err := Read(provider, data, entry)
	if err != nil {
		return nil, nil, err
	}
	changes, written := r.plan(placeholder)
	hasSecret := false
	for _, name := range slices.Sorted(maps.Keys(placeholder)) {
		t := r.vocabulary.termOf(name, false)
		switch {
		case t == nil || t.field != name || placeholder[name] == "":
			return nil, nil, fmt.Errorf("the placeholder's field %.64q is empty, or is not one of a root for %s", name, provider)
		case r.vocabulary.isSecret(t) && !written[name]:
			return nil, nil, fmt.Errorf("the Secret has %s, with no place for the placeholder's %s", r.Form(), name)
		case r.vocabulary.isSecret(t):
			hasSecret = true
		case t.isIdentity && !written[name]:
			unwritten = append(unwritten, name)
		}
	}
	if !hasSecret {
		return nil, nil, fmt.Errorf("the placeholder has no secret field of a root for %s", provider)
	}
	result, err := r.apply(data, changes)
	if err != nil {
		return nil, nil, err
	}
	if err := r.verify(result, placeholder, written); err != nil {
		return nil, nil, err
	}
	return result, unwritten, nil
}

// plan returns the changes, and the fields that then have the placeholder's value.
func (r *Root) plan(placeholder map[string]string) (changes map[*setting]change, written map[string]bool) {
	changes, written = map[*setting]change{}, map[string]bool{}
	// A slot is a field in one file, or among the separate keys.
	type slot struct{ file, field string }
	slotFor := func(s *setting, field string) slot {
		if s.format == nil {
			return slot{"", field}
		}
		return slot{s.key, field}
	}
	settings := slices.DeleteFunc(slices.Clone(r.settings), r.isBystander)
	slots := map[slot]bool{}
	for _, s := range settings {
		slots[slotFor(s, s.term.field)] = true
	}
	for _, s := range settings {
		t, next := s.term, change{s.name, s.value}
		value, isGiven := placeholder[t.field]
		successor, hasSuccessor := placeholder[t.successor]
		switch {
		case isGiven && (s.isSet() || t.isIdentity || r.vocabulary.isSecret(t)):
			next.value, written[t.field] = value, true
		case !s.isSet():
		case hasSuccessor && !slots[slotFor(s, t.successor)]:
			next = change{r.vocabulary.termOf(t.successor, false).spellingLike(s.name), successor}
			slots[slotFor(s, t.successor)], written[t.successor] = true, true
		case hasSuccessor || r.vocabulary.isSecret(t):
			next.value = ""
		}
		if next != (change{s.name, s.value}) {
			changes[s] = next
		}
	}
	return changes, written
}

// isBystander reports whether a setting is no part of the root. A fallback that was not taken is none.
func (r *Root) isBystander(s *setting) bool {
	return s.term == nil || s.term.isFallback && (s.value == "" || s.value != r.Get(s.term.field).Reveal())
}

// spellingLike returns the spelling that begins most like another name.
func (t *term) spellingLike(other string) string {
	for length := len(other); length > 0; length-- {
		for _, spelling := range t.spellings {
			if strings.HasPrefix(spelling, other[:length]) {
				return spelling
			}
		}
	}
	return t.spellings[0]
}

func (r *Root) apply(data Data, changes map[*setting]change) (Data, error) {
	result := maps.Clone(data)
	for s, next := range changes {
		if s.format == nil {
			delete(result, s.key)
			result[next.name] = []byte(next.value)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.contents.files)) {
		var err error
		result[key], err = r.rewriteFile(key, data[key], changes)
		if err != nil {
			return nil, err
		}
	}
	return result, nil
}

func (r *Root) verify(result Data, placeholder map[string]string, written map[string]bool) error {
	after, err := Read(r.vocabulary.provider, result, r.Entry)
	if err != nil {
		return fmt.Errorf("with the placeholder, the Secret could not be read: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(written)) {
		if strings.TrimSpace(after.Get(name).Reveal()) != strings.TrimSpace(placeholder[name]) {
			return fmt.Errorf("the placeholder's %s would not read back from %s", name, r.Form())
		}
	}
	own := slices.Collect(maps.Values(placeholder))
	for _, value := range own {
		own = append(own, googleKeyIn(value).PrivateKey)
		own = append(own, r.vocabulary.secretsWithin(value)...)
	}
	for _, old := range r.vocabulary.secretsIn(slices.DeleteFunc(slices.Clone(r.settings), r.isBystander)) {
		if slices.Contains(own, old) { // The Secret had this placeholder already.
			continue
		}
		if where := after.find(result, old); where != "" {
			return fmt.Errorf("%s would still hold a secret of the root; remove it there", where)
		}
	}
	return nil
}

// find says where a secret is, or returns "".
func (r *Root) find(data Data, sought string) string {
	for _, s := range r.contents.settings {
		if s.value == sought && r.vocabulary.holdsSecret(s) {
			return s.String()
		}
	}
	if len(sought) < shortestSought {
		return ""
	}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		decoded := Decoded(secret.New(string(data[key])))
		isThere := bytes.Contains(data[key], []byte(sought)) || bytes.Contains(decoded, []byte(sought))
		if isThere || googleKeyIn(string(decoded)).PrivateKey == sought {
			return "the key " + key
		}
	}
	return ""
}
