package authz

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// A selection finds Credentials by reference.
type selection struct {
	docs  []*config.Credential // in order of name
	index map[ref.Ref][]*config.Credential
}

// shortList is how many Credentials are quicker to look through than to index. Most callers have fewer.
const shortList = 4

func (s *selection) add(doc *config.Credential) {
	s.docs = append(s.docs, doc)
	if len(s.docs) <= shortList {
		return
	}
	unindexed := s.docs[len(s.docs)-1:]
	if s.index == nil {
		s.index, unindexed = map[ref.Ref][]*config.Credential{}, s.docs
	}
	for _, doc := range unindexed {
		for _, r := range doc.References() {
			if r.Kind != ref.Name {
				s.index[r] = append(s.index[r], doc)
			}
		}
	}
}

// find returns a slice that nobody may change.
func (s *selection) find(r ref.Ref) (docs []*config.Credential) {
	switch {
	case r.Kind == ref.Name:
		if at, found := s.place(r.Name); found {
			return s.docs[at : at+1 : at+1]
		}
		return nil
	case s.index != nil:
		return s.index[r]
	}
	for _, doc := range s.docs {
		if slices.Contains(doc.References(), r) {
			docs = append(docs, doc)
		}
	}
	return docs
}

func (s *selection) place(name string) (int, bool) {
	return slices.BinarySearchFunc(s.docs, name,
		func(doc *config.Credential, name string) int { return strings.Compare(doc.Name, name) })
}
