package sessions

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/fault"
)

var errNoPlace = fault.New(fault.RateLimited, "this replica has its limit of %d sessions at the server, "+
	"and each is in use; try again", provider.MaxKeptSessions).Retry(time.Second)

// keptSessions are the open sessions of every [provider.SessionKeeper].
type keptSessions struct {
	mu sync.Mutex
	// current has the session that new leases get.
	current map[keptKey]*kept
	// turns has a channel for each key that is being logged in for. It is closed when that has ended.
	turns map[keptKey]chan struct{}
	// open has every session that is not logged out.
	open map[*kept]bool
	// places counts the open sessions and the running logins, by server.
	places    map[string]int
	maxPlaces int
}

type keptKey struct {
	health *snapshot.Health
	role   string
}

// A kept is one session at a server, which all callers of a Credential share.
type kept struct {
	entry       *snapshot.Entry
	session     *provider.Session
	rootVersion root.Version
	// retired says that no request may begin with the session. It is set under the lock of keptSessions.
	retired    atomic.Bool
	loggingOut sync.Once

	// The lock of keptSessions guards the rest.
	leases   map[string]time.Time // when each expires, by its id
	expires  time.Time
	requests int
	lastUsed time.Time
}

func newKeptSessions() *keptSessions {
	return &keptSessions{
		current: map[keptKey]*kept{}, turns: map[keptKey]chan struct{}{}, open: map[*kept]bool{},
		places: map[string]int{}, maxPlaces: provider.MaxKeptSessions,
	}
}

func keptKeyOf(e *snapshot.Entry) keptKey { return keptKey{e.Health, e.Role} }

func serverOf(e *snapshot.Entry) string { return e.Doc.Endpoints[0].Origin() }

// mintOrShare returns a session for a new lease. For a SessionKeeper, that is the open one if there is any.
func (c *Cache) mintOrShare(ctx context.Context, e *snapshot.Entry, grant authz.Grant) (*Session, *fault.Error) {
	if _, keeps := e.Minter.(provider.SessionKeeper); !keeps {
		return c.Mint(ctx, e, grant, ForUse)
	}
	endTurn, err := c.kept.takeTurn(ctx, keptKeyOf(e))
	if err != nil {
		return nil, fault.From(transientIfTimeout(err))
	}
	defer endTurn()
	rootVersion, err := e.Root.Version(ctx)
	if err != nil {
		return nil, fault.From(transientIfTimeout(err))
	}
	if renewed := c.renew(e, rootVersion); renewed != nil {
		return renewed, nil
	}

	idle, ok := c.kept.takePlace(serverOf(e))
	if !ok {
		return nil, errNoPlace
	}
	if idle != nil {
		c.logOut(ctx, idle, "its place was needed")
	}
	minted, failure := c.Mint(ctx, e, grant, ForUse)
	if failure != nil {
		c.kept.freePlace(serverOf(e), nil)
		return nil, failure
	}
	minted.kept = &kept{
		entry: e, session: minted.Session, rootVersion: minted.RootVersion,
		leases: map[string]time.Time{}, expires: minted.Expires, lastUsed: time.Now(),
	}
	c.kept.add(minted.kept)
	c.tidySoon()
	return minted, nil
}

// renew returns the open session with a later expiry, or nil if it needs a login.
func (c *Cache) renew(e *snapshot.Entry, rootVersion root.Version) *Session {
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	k := c.kept.current[keptKeyOf(e)]
	if k == nil || k.rootVersion != rootVersion || k.isRevoked(c.opts.Revocations.Latest()) {
		return nil
	}
	k.expires, k.lastUsed = time.Now().Add(e.Doc.TTL), time.Now()
	renewed := *k.session
	renewed.Expires = k.expires
	return &Session{Session: &renewed, RootVersion: rootVersion, RenewAt: renewalTime(k.expires), kept: k}
}

// takeTurn lets one caller at a time log in, so that the others find its session.
func (s *keptSessions) takeTurn(ctx context.Context, key keptKey) (end func(), _ error) {
	for {
		s.mu.Lock()
		busy := s.turns[key]
		if busy == nil {
			break
		}
		s.mu.Unlock()
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer s.mu.Unlock()
	turn := make(chan struct{})
	s.turns[key] = turn
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.turns, key)
		close(turn)
	}, nil
}

// takePlace counts a login. At the limit, it retires the session that has been idle for longest, and returns it.
// That one must be logged out before the login.
func (s *keptSessions) takePlace(server string) (idle *kept, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.places[server] >= s.maxPlaces {
		for _, k := range s.current {
			if serverOf(k.entry) == server && k.requests == 0 && (idle == nil || k.lastUsed.Before(idle.lastUsed)) {
				idle = k
			}
		}
		if idle == nil {
			return nil, false
		}
		s.retire(idle)
	}
	s.places[server]++
	return idle, true
}

// freePlace follows a session's logout, or with no session, a failed login.
func (s *keptSessions) freePlace(server string, k *kept) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, k)
	s.places[server]--
	if s.places[server] == 0 {
		delete(s.places, server)
	}
}

// add makes a session the current one of its Credential.
func (s *keptSessions) add(k *kept) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := keptKeyOf(k.entry)
	if old := s.current[key]; old != nil {
		s.retire(old)
	}
	s.current[key], s.open[k] = k, true
}

// retire needs the lock.
func (s *keptSessions) retire(k *kept) {
	k.retired.Store(true)
	if key := keptKeyOf(k.entry); s.current[key] == k {
		delete(s.current, key)
	}
}

// noteLease must come before the lease is stored, so that no revocation of it is missed.
func (s *keptSessions) noteLease(session *Session, id string) {
	if session.kept == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	session.kept.leases[id] = session.Expires
}

// Use keeps a shared session open for a request, unless it is revoked. Call done when the request has ended,
// and say whether the server no longer knew the session.
func (c *Cache) Use(session *Session) (done func(expired bool)) {
	k := session.kept
	if k == nil {
		return func(bool) {}
	}
	c.kept.mu.Lock()
	defer c.kept.mu.Unlock()
	k.requests++
	return func(expired bool) {
		c.kept.mu.Lock()
		defer c.kept.mu.Unlock()
		k.requests--
		k.lastUsed = time.Now()
		if expired {
			c.kept.retire(k)
		}
		if k.retired.Load() {
			c.tidySoon()
		}
	}
}

// isRetired reports whether a session is a shared one that has ended or is about to.
func (s *Session) isRetired() bool { return s.kept != nil && s.kept.retired.Load() }
