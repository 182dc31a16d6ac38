// Package tokenapi has what the stand-ins for clouds with API tokens share: accounts that
// each open to one token, and a record of the calls.
package tokenapi

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Call is a request that reached the stand-in.
type Call struct {
	Method, Path string
	// Account is empty if the token opened none.
	Account string
	Header  http.Header
}

// A Reply is a status and, unless it is nil, a body to send as JSON.
type Reply struct {
	Status int
	Body   any
}

// An API keeps a State for each account. It answers one request at a time.
type API[State any] struct {
	mux             *http.ServeMux
	unauthorized    Reply
	requestIDHeader string
	// A token comes in tokenHeader, after tokenPrefix.
	tokenHeader, tokenPrefix string

	mu     sync.Mutex
	tokens map[string]string // by account
	states map[string]*State // by account
	calls  []Call
}

// New returns an API with no account and no route.
func New[State any](requestIDHeader string, unauthorized, notFound Reply) *API[State] {
	api := &API[State]{
		mux: http.NewServeMux(), unauthorized: unauthorized, requestIDHeader: requestIDHeader,
		tokenHeader: "Authorization", tokenPrefix: "Bearer ",
		tokens: map[string]string{}, states: map[string]*State{},
	}
	api.Handle("/", func(*State, *http.Request) Reply { return notFound })
	return api
}

// TakeTokenIn is for an API whose token is not a bearer's. Call it before the first request.
func (api *API[State]) TakeTokenIn(header, prefix string) {
	api.tokenHeader, api.tokenPrefix = header, prefix
}

// SetToken makes a token the only one of an account. The account is made if it is new.
func (api *API[State]) SetToken(account, token string) {
	api.mu.Lock()
	defer api.mu.Unlock()
	api.tokens[account] = token
	if api.states[account] == nil {
		api.states[account] = new(State)
	}
}

// Read shows an account's state to a function, while nothing changes it.
func (api *API[State]) Read(account string, read func(*State)) {
	api.mu.Lock()
	defer api.mu.Unlock()
	read(api.states[account])
}

// Calls returns the requests so far.
func (api *API[State]) Calls() []Call {
	api.mu.Lock()
	defer api.mu.Unlock()
	return slices.Clone(api.calls)
}

// Handle adds a route, with a pattern of http.ServeMux. Only a request with an account's token reaches it.
func (api *API[State]) Handle(pattern string, handle func(*State, *http.Request) Reply) {
	api.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		api.mu.Lock()
		defer api.mu.Unlock()
		account := api.accountOf(r)
		api.calls = append(api.calls, Call{r.Method, r.URL.Path, account, r.Header.Clone()})
		reply := api.unauthorized
		if account != "" {
			reply = handle(api.states[account], r)
		}
		w.Header().Set(api.requestIDHeader, "stand-in-"+rand.Text())
		if reply.Body == nil {
			w.WriteHeader(reply.Status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Status)
		_ = json.NewEncoder(w).Encode(reply.Body) // Only the connection can fail.
	})
}

func (api *API[State]) ServeHTTP(w http.ResponseWriter, r *http.Request) { api.mux.ServeHTTP(w, r) }

func (api *API[State]) accountOf(r *http.Request) string {
	for account, token := range api.tokens {
		if slices.Equal(r.Header.Values(api.tokenHeader), []string{api.tokenPrefix + token}) {
			return account
		}
	}
	return ""
}

// NewID returns an id that nothing in any account has had. So an address made from it is unique too.
func NewID() int64 { return lastID.Add(1) }

var lastID atomic.Int64

// Decode reports whether a request has a JSON body, declared as such, that fits into.
func Decode(r *http.Request, into any) bool {
	isJSON := strings.HasPrefix(r.Header.Get("Content-Type"), "application/json")
	return isJSON && json.NewDecoder(r.Body).Decode(into) == nil
}
