package authz

import (
	"cmp"
	"hash/maphash"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// shortList is how many Credentials are quicker to look through than to index. Most callers have fewer.
const shortList = 4

// seed keys the hashes under which references and patterns are filed. A hash only narrows a search.
var seed = maphash.MakeSeed()

// A selection finds Credentials by reference.
type selection struct {
	few []*config.Credential // in order of name, until there are more than shortList

	// From then on the Credentials are in trees, whose copies share all that they do not change.
	byName   *btree.Map[string, *config.Credential]
	byRef    *btree.BTreeG[filed[uint64]]
	byTenant *btree.BTreeG[filed[string]]
}

// filed is a Credential under a key. With no Credential, it is the place before the first with that key.
type filed[K cmp.Ordered] struct {
	key K
	doc *config.Credential
}

func newFiling[K cmp.Ordered]() *btree.BTreeG[filed[K]] {
	return btree.NewBTreeGOptions(func(a, b filed[K]) bool {
		if a.key != b.key {
			return a.key < b.key
		}
		return b.doc != nil && (a.doc == nil || a.doc.Name < b.doc.Name)
	}, btree.Options{NoLocks: true})
}

// clone returns a selection that can be changed while s is read.
func (s *selection) clone() selection {
	if s.byName == nil {
		return selection{few: slices.Clone(s.few)}
	}
	return selection{byName: s.byName.Copy(), byRef: s.byRef.Copy(), byTenant: s.byTenant.Copy()}
}

func (s *selection) isEmpty() bool {
	return len(s.few) == 0 && (s.byName == nil || s.byName.Len() == 0)
}

func (s *selection) add(doc *config.Credential) {
	if s.byName != nil {
		s.index(doc)
		return
	}
	if at, found := s.place(doc.Name); !found {
		s.few = slices.Insert(s.few, at, doc)
	}
	if len(s.few) <= shortList {
		return
	}
	s.byName, s.byRef, s.byTenant = &btree.Map[string, *config.Credential]{}, newFiling[uint64](), newFiling[string]()
	for _, doc := range s.few {
		s.index(doc)
	}
	s.few = nil
}

func (s *selection) index(doc *config.Credential) {
	s.byName.Set(doc.Name, doc)
	s.byTenant.Set(filed[string]{doc.Tenant, doc})
	for _, r := range doc.References() {
		if r.Kind != ref.Name {
			s.byRef.Set(filed[uint64]{maphash.Comparable(seed, r), doc})
		}
	}
}

func (s *selection) remove(doc *config.Credential) {
	if s.byName == nil {
		s.few = without(s.few, doc)
		return
	}
	s.byName.Delete(doc.Name)
	s.byTenant.Delete(filed[string]{doc.Tenant, doc})
	for _, r := range doc.References() {
		if r.Kind != ref.Name {
			s.byRef.Delete(filed[uint64]{maphash.Comparable(seed, r), doc})
		}
	}
}

// without takes a value out of a list, in place.
func without[T comparable](list []T, value T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == value })
}

// find returns, in order of name, a slice that nobody may change.
func (s *selection) find(r ref.Ref) []*config.Credential {
	if r.Kind != ref.Name {
		return slices.Collect(s.referenced(r))
	}
	if s.byName != nil {
		if doc, found := s.byName.Get(r.Name); found {
			return []*config.Credential{doc}
		}
	} else if at, found := s.place(r.Name); found {
		return s.few[at : at+1 : at+1]
	}
	return nil
}

// has reports whether find would return anything. Its cost does not grow with the Credentials that share a root.
func (s *selection) has(r ref.Ref) bool {
	if r.Kind == ref.Name {
		return s.find(r) != nil
	}
	for range s.referenced(r) {
		return true
	}
	return false
}

// referenced is for any reference but a name.
func (s *selection) referenced(r ref.Ref) iter.Seq[*config.Credential] {
	return func(yield func(*config.Credential) bool) {
		visit := func(doc *config.Credential) bool { return !slices.Contains(doc.References(), r) || yield(doc) }
		for _, doc := range s.few {
			if !visit(doc) {
				return
			}
		}
		if s.byRef != nil {
			first := filed[uint64]{key: maphash.Comparable(seed, r)}
			s.byRef.Ascend(first, func(f filed[uint64]) bool { return f.key == first.key && visit(f.doc) })
		}
	}
}

// appendPage appends up to limit Credentials in order of name, beginning after the given name.
func (s *selection) appendPage(out []*config.Credential, after string, limit int) []*config.Credential {
	visit := func(name string, doc *config.Credential) bool {
		if name > after && limit > 0 {
			out = append(out, doc)
			limit--
		}
		return limit > 0
	}
	for _, doc := range s.few {
		visit(doc.Name, doc)
	}
	if s.byName != nil {
		s.byName.Ascend(after, visit)
	}
	return out
}

// ofAnotherTenant returns the first Credential of the first tenant that is not the given one, or nil.
func (s *selection) ofAnotherTenant(tenant string) (found *config.Credential) {
	for _, doc := range s.few {
		if doc.Tenant != tenant && (found == nil || doc.Tenant < found.Tenant) {
			found = doc
		}
	}
	if s.byTenant == nil {
		return found
	}
	if first, _ := s.byTenant.Min(); first.key != tenant {
		return first.doc
	}
	s.byTenant.Ascend(filed[string]{key: tenant + "\x00"}, func(f filed[string]) bool {
		found = f.doc
		return false
	})
	return found
}

func (s *selection) place(name string) (int, bool) {
	return slices.BinarySearchFunc(s.few, name,
		func(doc *config.Credential, name string) int { return strings.Compare(doc.Name, name) })
}
