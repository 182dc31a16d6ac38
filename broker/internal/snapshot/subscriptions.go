package snapshot

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/ref"
)

// maxNoted is how many changed Credentials a Subscription can name.
const maxNoted = 256

// A Subscription wakes a stream when its caller's Issuer changes, or a Credential that lists or listed its caller.
type Subscription struct {
	address
	all   *subscriptions
	woken chan struct{}

	// These are guarded by all.mu.
	changed []string
	unknown bool
}

// An address is where a Subscription is filed. Those that one entry of a Credential concerns lie together.
type address struct {
	issuer  string
	ref     ref.Ref
	subject string
	serial  uint64
}

type subscriptions struct {
	mu     sync.Mutex
	tree   *btree.BTreeG[*Subscription]
	serial uint64
	state  *State // the last one that they were woken for
}

func newSubscriptions() *subscriptions {
	return &subscriptions{tree: btree.NewBTreeGOptions(func(a, b *Subscription) bool {
		if a.issuer != b.issuer {
			return a.issuer < b.issuer
		}
		return cmp.Or(
			cmp.Compare(a.ref.Kind, b.ref.Kind), strings.Compare(a.ref.Namespace, b.ref.Namespace),
			strings.Compare(a.ref.Name, b.ref.Name), strings.Compare(a.subject, b.subject), cmp.Compare(a.serial, b.serial),
		) < 0
	}, btree.Options{NoLocks: true})}
}

// Subscribe follows the caller's Credentials that a reference selects, or all of them if it is zero.
// Subscribe before reading the State, or a change between the two is missed. Close the result.
func (l *Loader) Subscribe(caller authz.Caller, r ref.Ref) *Subscription {
	all := l.subscriptions
	all.mu.Lock()
	defer all.mu.Unlock()
	all.serial++
	s := &Subscription{
		address: address{caller.Issuer(), r, caller.Subject(), all.serial}, all: all, woken: make(chan struct{}, 1),
	}
	all.tree.Set(s)
	return s
}

// Close ends the Subscription.
func (s *Subscription) Close() {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	s.all.tree.Delete(s)
}

// Woken has a value once there has been a change.
func (s *Subscription) Woken() <-chan struct{} { return s.woken }

// Follow must be called after each new login, since another Issuer may have come to vouch for the same proof.
func (s *Subscription) Follow(caller authz.Caller) {
	if s.issuer == caller.Issuer() && s.subject == caller.Subject() {
		return
	}
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	s.all.tree.Delete(s)
	s.issuer, s.subject = caller.Issuer(), caller.Subject()
	s.all.tree.Set(s)
	s.wake("")
}

// Take returns a recent State, and the names of the Credentials in which it differs for this Subscription from the
// one that Take returned last. Unless complete is set, anything may differ.
func (s *Subscription) Take() (_ *State, changed []string, complete bool) {
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	changed, complete = s.changed, !s.unknown
	s.changed, s.unknown = nil, false
	return s.all.state, changed, complete
}

// wake needs all.mu. The name is that of a changed Credential, or empty for any other change.
func (s *Subscription) wake(name string) {
	switch {
	case s.unknown, s.ref != ref.Ref{}, slices.Contains(s.changed, name):
	case name == "", len(s.changed) == maxNoted:
		s.changed, s.unknown = nil, true
	default:
		s.changed = append(s.changed, name)
	}
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// wake wakes the Subscriptions that a change concerns.
func (all *subscriptions) wake(state *State, delta Delta) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.state = state
	if all.tree.Len() == 0 {
		return
	}
	for _, name := range delta.issuers {
		all.tree.Ascend(&Subscription{address: address{issuer: name}}, func(s *Subscription) bool {
			if s.issuer == name {
				s.wake("")
			}
			return s.issuer == name
		})
	}
	for _, e := range slices.Concat(delta.Removed, delta.Added) {
		for _, r := range append(e.Doc.References(), ref.Ref{}) {
			for _, entry := range e.Doc.Spec.Callers {
				all.wakeListed(e.Doc, r, entry)
			}
		}
	}
}

func (all *subscriptions) wakeListed(doc *config.Credential, r ref.Ref, entry config.Caller) {
	prefix, _, wild := strings.Cut(entry.Subject, "*")
	first := &Subscription{address: address{issuer: entry.Issuer, ref: r, subject: prefix}}
	all.tree.Ascend(first, func(s *Subscription) bool {
		inRange := s.issuer == entry.Issuer && s.ref == r &&
			(s.subject == prefix || wild && strings.HasPrefix(s.subject, prefix))
		if inRange && authz.Lists(doc, s.issuer, s.subject) {
			s.wake(doc.Name)
		}
		return inRange
	})
}
