package vsphere

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// These bound what one caller has in one session, both at vCenter and in the broker's memory.
	maxLogins  = 128
	maxObjects = 1024
	// idleLogin is vCenter's own timeout. After it, a client that has not logged out loses its objects.
	idleLogin = 30 * time.Minute
)

// objects says whose each collector, filter and view in a shared session is.
type objects struct {
	mu sync.Mutex
	// callers has each caller's logins, by their names.
	callers map[caller]map[string]*login
}

type caller struct{ issuer, subject string }

// A login is one client of a caller.
type login struct {
	// state names this record to the agent.
	state string
	// creating is held while the login's own default collector is created.
	creating sync.Mutex

	// The lock of objects guards the rest.
	// owned has the objects by the ids that the client knows.
	owned    map[string]*object
	calls    int
	lastUsed time.Time
}

// defaultCollector is the id of the collector that stands in for the session's, which all logins would share.
const defaultCollector = ""

// An object is a collector, a filter or a view.
type object struct {
	// reference is the real one, which has the session's key in it.
	kind, reference string
	// collector is set for a filter.
	collector *object
	// hasAnswered says that a collector has given a version.
	hasAnswered bool
}

func newObjects() *objects { return &objects{callers: map[caller]map[string]*login{}} }

// begin returns a login's record for the time of one call, and what is to be destroyed to make room for it.
// With fresh, it drops the record that the login has. The record is nil if there is no room.
func (o *objects) begin(who caller, name string, fresh bool) (_ *login, dropped []*object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if fresh {
		dropped = o.drop(who, name)
	}
	l := o.callers[who][name]
	if l == nil {
		dropped = append(dropped, o.dropIdle(who)...)
		if len(o.callers[who]) >= maxLogins {
			return nil, dropped
		}
		if o.callers[who] == nil {
			o.callers[who] = map[string]*login{}
		}
		l = &login{state: rand.Text(), owned: map[string]*object{}}
		o.callers[who][name] = l
	}
	l.calls++
	return l, dropped
}

func (o *objects) end(l *login) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.calls--
	l.lastUsed = time.Now()
}

// dropIdle drops one login, so that no call waits long for that: the caller's oldest if it is at its limit,
// and otherwise anybody's that has timed out. It needs the lock.
func (o *objects) dropIdle(who caller) []*object {
	isFull := len(o.callers[who]) >= maxLogins
	var oldest *login
	var owner caller
	var oldestName string
	for other, logins := range o.callers {
		for name, l := range logins {
			mayGo := isFull && other == who || !isFull && time.Since(l.lastUsed) > idleLogin
			if mayGo && l.calls == 0 && (oldest == nil || l.lastUsed.Before(oldest.lastUsed)) {
				oldest, owner, oldestName = l, other, name
			}
		}
	}
	if oldest == nil {
		return nil
	}
	return o.drop(owner, oldestName)
}

// logOut returns what a login has left to be destroyed.
func (o *objects) logOut(who caller, name string) []*object {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.drop(who, name)
}

// drop leaves out the filters, which end with their collectors. It needs the lock.
func (o *objects) drop(who caller, name string) []*object {
	l := o.callers[who][name]
	if l == nil {
		return nil
	}
	delete(o.callers[who], name)
	if len(o.callers[who]) == 0 {
		delete(o.callers, who)
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(l.owned)), func(a *object) bool { return a.collector != nil })
}

// find returns nil unless the login has the object.
func (o *objects) find(l *login, id string) *object {
	o.mu.Lock()
	defer o.mu.Unlock()
	return l.owned[id]
}

func (o *objects) hasRoom(who caller) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	count := 0
	for _, l := range o.callers[who] {
		count += len(l.owned)
	}
	return count < maxObjects
}

// add reports false if the id is taken.
func (o *objects) add(l *login, id string, a *object) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if l.owned[id] != nil {
		return false
	}
	l.owned[id] = a
	return true
}

// remove forgets an object, and its filters.
func (o *objects) remove(l *login, gone *object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(l.owned, func(_ string, a *object) bool { return a == gone || a.collector == gone })
}

// waitState says whether a collector has given a version, and whether it has any filter.
func (o *objects) waitState(l *login, collector *object) (hasAnswered, hasFilter bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, a := range l.owned {
		hasFilter = hasFilter || a.collector == collector
	}
	return collector.hasAnswered, hasFilter
}

func (o *objects) noteAnswer(collector *object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	collector.hasAnswered = true
}
