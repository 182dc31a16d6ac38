package snapshot

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/internal/config"
)

// A topic is something that several Resources can have in common. Whether one is in force
// depends only on the files, the limits and those that share a topic with it.
type topic struct {
	sort topicSort
	name string
}

type topicSort uint8

const (
	hasCredentialName topicSort = iota
	hasIssuerName
	acceptsCallers // the name is from config.CallersKey
	namesIssuer
	namesCredential
)

// isExclusive reports whether only one Resource can have the topic and be in force.
func (t topic) isExclusive() bool { return t.sort < namesIssuer }

func topicsOf(f *Finding) (topics []topic) {
	// An invalid document keeps its name, so that a mistake in it does not bring a yield with wider rights back.
	switch f.Kind {
	case credentialKind:
		topics = append(topics, topic{hasCredentialName, f.Name})
	case issuerKind:
		topics = append(topics, topic{hasIssuerName, f.Name})
	}
	if !hasError(f.own) {
		for _, doc := range f.Set.Issuers {
			topics = append(topics, topic{hasIssuerName, doc.Name}, topic{acceptsCallers, config.CallersKey(doc)})
		}
	}
	for _, name := range config.NamedIssuers(&f.Set) {
		topics = append(topics, topic{namesIssuer, name})
	}
	for _, name := range config.NamedCredentials(&f.Set) {
		topics = append(topics, topic{namesCredential, name})
	}
	return topics
}

func hasError(problems []config.Problem) bool {
	return slices.ContainsFunc(problems, func(p config.Problem) bool { return !p.Warning })
}

// claims finds the Resources that have a topic.
type claims struct{ tree *btree.BTreeG[claim] }

// A claim with no Resource is the place before the topic's first.
type claim struct {
	topic
	by *Resource
}

func newClaims() claims {
	return claims{btree.NewBTreeGOptions(func(a, b claim) bool {
		if a.sort != b.sort {
			return a.sort < b.sort
		}
		if a.name != b.name {
			return a.name < b.name
		}
		return b.by != nil && (a.by == nil || byPrecedence(a.by, b.by) < 0)
	}, btree.Options{NoLocks: true})}
}

func (c claims) add(t topic, r *Resource)    { c.tree.Set(claim{t, r}) }
func (c claims) remove(t topic, r *Resource) { c.tree.Delete(claim{t, r}) }

// on returns the Resources in order of precedence.
func (c claims) on(t topic) iter.Seq[*Resource] {
	return func(yield func(*Resource) bool) {
		c.tree.Ascend(claim{topic: t}, func(next claim) bool { return next.topic == t && yield(next.by) })
	}
}
