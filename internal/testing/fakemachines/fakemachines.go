// Package fakemachines has stand-ins for four clouds that take an API token, with only the calls of a Machine's life.
// Each account opens to one token.
package fakemachines

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// These are all that a cloud's catalog has. Scaleway's client demands a zone of this form.
const (
	Region = "fr-par-1"
	Size   = "SMALL"
)

type object = map[string]any

type server struct {
	number    int64
	name      string
	tags      []string
	isRunning bool
}

func (s *server) id() string { return fmt.Sprint(s.number) }

func (s *server) ipv4() string { return fmt.Sprintf("203.0.113.%d", s.number%250+1) }

type account struct{ servers []*server }

// A Cloud is an http.Handler. SetToken makes an account.
type Cloud struct {
	*tokenapi.API[account]
	// Origin is where the real API is.
	Origin string

	notFound, invalid tokenapi.Reply
}

// newCloud takes a function that gives an error's body.
func newCloud(origin string, failure func(status int) object) *Cloud {
	failed := func(status int) tokenapi.Reply { return tokenapi.Reply{Status: status, Body: failure(status)} }
	c := &Cloud{Origin: origin, notFound: failed(http.StatusNotFound), invalid: failed(http.StatusBadRequest)}
	c.API = tokenapi.New[account]("X-Request-Id", failed(http.StatusUnauthorized), c.notFound)
	return c
}

// Count returns how many servers an account has.
func (c *Cloud) Count(name string) (count int) {
	c.Read(name, func(a *account) { count = len(a.servers) })
	return count
}

func ok(body any) tokenapi.Reply { return tokenapi.Reply{Status: http.StatusOK, Body: body} }

// handleFixed adds a route whose reply is the same for every account.
func (c *Cloud) handleFixed(pattern string, body any) {
	c.Handle(pattern, func(*account, *http.Request) tokenapi.Reply { return ok(body) })
}

// handleServer adds a route for the server whose id is the pattern's {id}.
func (c *Cloud) handleServer(pattern string, handle func(*account, *server, *http.Request) tokenapi.Reply) {
	c.Handle(pattern, func(a *account, r *http.Request) tokenapi.Reply {
		i := slices.IndexFunc(a.servers, func(s *server) bool { return s.id() == r.PathValue("id") })
		if i < 0 {
			return c.notFound
		}
		return handle(a, a.servers[i], r)
	})
}

func (a *account) add(name string, tags []string) *server {
	s := &server{number: tokenapi.NewID(), name: name, tags: tags}
	a.servers = append(a.servers, s)
	return s
}

func (a *account) remove(gone *server) {
	a.servers = slices.DeleteFunc(a.servers, func(s *server) bool { return s == gone })
}

// list leaves filtering to the client, which does that too.
func (a *account) list(render func(*server) object) []object {
	found := []object{}
	for _, s := range a.servers {
		found = append(found, render(s))
	}
	return found
}
