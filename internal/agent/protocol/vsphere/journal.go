package vsphere

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
)

const (
	// journalsMemory bounds all journals together. Each journal, entry and member is taken to cost overhead bytes.
	journalsMemory = 4 << 20
	overhead       = 256
	// A journal is dropped after its client has been idle for longer than any call may last, or soon if it is empty.
	idleJournal      = 2 * time.Hour
	idleEmptyJournal = time.Minute
)

// journals has a journal for each session that has created an object.
type journals struct {
	mu      sync.Mutex
	byToken map[string]*journal
}

// A journal has the calls that created a login's collectors, filters and views, as long as these exist.
type journal struct {
	lastUsed time.Time // The lock of journals guards it.
	size     atomic.Int64

	mu sync.Mutex
	// state names the broker's record of the objects.
	state   string
	entries []*entry
}

// An entry is one object.
type entry struct {
	id string
	// collector is the id of a filter's collector, unless that is the default one.
	collector string
	body      []byte
	// manager and members are those of a ListView, which has no body.
	manager vimsoap.Element
	members map[member]bool
}

// A member is an object in a ListView.
type member struct{ kind, id string }

// find returns nil if the session has no journal.
func (js *journals) find(token string) *journal {
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.byToken[token]
	if j != nil {
		j.lastUsed = time.Now()
	}
	return j
}

// makeRoom returns a session's journal, or nil if there is no room for more bytes.
func (js *journals) makeRoom(token string, more int) *journal {
	js.mu.Lock()
	defer js.mu.Unlock()
	used := int64(more)
	for other, j := range js.byToken {
		size, idle := j.size.Load(), time.Since(j.lastUsed)
		used += size + int64(overhead+len(other))
		if other != token && (idle > idleJournal || size == 0 && idle > idleEmptyJournal) {
			delete(js.byToken, other)
		}
	}
	if used > journalsMemory {
		return nil
	}
	if js.byToken == nil {
		js.byToken = map[string]*journal{}
	}
	if js.byToken[token] == nil {
		js.byToken[token] = &journal{}
	}
	js.byToken[token].lastUsed = time.Now()
	return js.byToken[token]
}

func (js *journals) remove(token string) {
	js.mu.Lock()
	defer js.mu.Unlock()
	delete(js.byToken, token)
}

// currentState is empty while the login has no objects.
func (j *journal) currentState() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.entries) == 0 {
		return ""
	}
	return j.state
}

// record notes what a call that has succeeded did. It needs the lock.
func (j *journal) record(c *call, created string) {
	this := vimsoap.ObjectID(c.This.Text)
	switch {
	case c.Use() == vimsoap.Destroys && this != "":
		j.entries = slices.DeleteFunc(j.entries, func(e *entry) bool { return e.id == this || e.collector == this })
	case created == "":
	case c.Is("CreateListView"):
		j.entries = append(j.entries, &entry{id: created, manager: c.This, members: map[member]bool{}})
		this = created
	case c.Is("CreateFilter"):
		j.entries = append(j.entries, &entry{id: created, collector: this, body: slices.Clone(c.body)})
	default:
		j.entries = append(j.entries, &entry{id: created, body: slices.Clone(c.body)})
	}
	size := 0
	for _, e := range j.entries {
		if e.id == this && e.members != nil {
			e.modify(c)
		}
		size += overhead + len(e.body) + overhead*len(e.members)
	}
	j.size.Store(int64(size))
}

func (e *entry) modify(c *call) {
	for _, m := range c.added {
		e.members[m] = true
	}
	for _, m := range c.removed {
		delete(e.members, m)
	}
}

// request returns a call that creates the object as it is at present.
func (e *entry) request() []byte {
	if e.members == nil {
		return e.body
	}
	arguments := []string{vimsoap.Reference("_this", e.manager.Type, e.manager.Text)}
	for m := range e.members {
		arguments = append(arguments, vimsoap.Reference("obj", m.kind, m.id))
	}
	return vimsoap.Request("CreateListView", arguments...)
}

// forget needs the lock.
func (j *journal) forget() {
	j.entries = nil
	j.size.Store(0)
}
