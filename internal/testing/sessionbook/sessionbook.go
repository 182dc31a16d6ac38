// Package sessionbook keeps the logins and the sessions of a stand-in for a server that has both.
package sessionbook

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"
)

// A Book is safe for concurrent use. Its zero value has no login.
type Book struct {
	mu sync.Mutex
	// logins and sessions have the name of an account.
	logins   map[[2]string]string
	sessions map[string]string
	issued   []string
	refused  int
}

// Allow lets a user with a secret open sessions of an account.
func (b *Book) Allow(account, user, secret string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.logins == nil {
		b.logins, b.sessions = map[[2]string]string{}, map[string]string{}
	}
	b.logins[[2]string{user, secret}] = account
}

// LogIn returns a new session, or "" for a login that is not allowed.
func (b *Book) LogIn(user, secret string) (session string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	account := b.logins[[2]string{user, secret}]
	if account == "" {
		b.refused++
		return ""
	}
	session = "session-" + rand.Text() + rand.Text()
	b.sessions[session] = account
	b.issued = append(b.issued, session)
	return session
}

// AccountOf returns "" for a session that is not open.
func (b *Book) AccountOf(session string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.sessions[session]
}

// LogOut ends a session.
func (b *Book) LogOut(session string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sessions, session)
}

// Expire ends all sessions.
func (b *Book) Expire() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.sessions)
}

// Open returns the sessions that have not ended.
func (b *Book) Open() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.sessions))
}

// Issued returns every session that there has been.
func (b *Book) Issued() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.issued)
}

// Refused counts the logins that were not allowed.
func (b *Book) Refused() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refused
}
