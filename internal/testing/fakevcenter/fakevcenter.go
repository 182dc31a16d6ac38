// Package fakevcenter is as much of a vCenter as its sessions need. govmomi's simulator does the rest, in e2e.
package fakevcenter

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
)

// The login that a VCenter accepts, with any text after the Password.
const (
	Username = "platform@vsphere.local"
	Password = "root/marker+<vsphere>&0123456789" //nolint:gosec // It is made up.
)

// A VCenter answers each call that has a session with that call's body. Its zero value is ready.
type VCenter struct {
	// Hold, unless nil, is called before the answer to each call of CloneVM_Task.
	Hold func()
	// Away has its proxy answer every request with status 503. Quiet has every wait come back empty.
	Away, Quiet atomic.Bool

	mu sync.Mutex
	// keys has each session's key, by its cookie.
	keys         map[string]string
	logins, peak int
}

// Sessions returns how many are open, how many were open at most, and how many logins there have been.
func (v *VCenter) Sessions() (open, peak, logins int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.keys), v.peak, v.logins
}

// Expire ends every session.
func (v *VCenter) Expire() {
	v.mu.Lock()
	defer v.mu.Unlock()
	clear(v.keys)
}

func (v *VCenter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if v.Away.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	cookie := ""
	if tokens := vimsoap.Tokens(r.Header, r.URL.Path); len(tokens) == 1 {
		cookie = tokens[0]
	}
	if user, password, isLogin := r.BasicAuth(); isLogin {
		v.logInToREST(w, user, password)
		return
	}
	if r.Method == http.MethodPut {
		v.upload(w, r, cookie)
		return
	}
	body, _ := io.ReadAll(r.Body) // A part of one does not parse.
	arguments := map[string]string{}
	call, err := vimsoap.Parse(body, func(_ *vimsoap.Call, e vimsoap.Element) { arguments[e.Name] = e.Text })
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if call.Is("CloneVM_Task") && v.Hold != nil {
		v.Hold()
	}
	result, fault := v.serve(w, &call, arguments, cookie)
	if fault != "" {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = w.Write(vimsoap.Fault(fault, fault))
		return
	}
	isEmptyWait := call.Use() == vimsoap.Waits && v.Quiet.Load()
	if result == "" && !isEmptyWait {
		result = vimsoap.Text("returnval", string(body)+" with "+cookie)
	}
	_, _ = w.Write(vimsoap.Response(call.Method, result))
}

func (v *VCenter) serve(
	w http.ResponseWriter, call *vimsoap.Call, arguments map[string]string, cookie string,
) (result, fault string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch {
	case call.Is("RetrieveServiceContent"):
		return "<returnval>" + vimsoap.Reference("propertyCollector", "PropertyCollector", "propertyCollector") +
			vimsoap.Reference("sessionManager", "SessionManager", "SessionManager") + "</returnval>", ""
	case call.Is("Login"):
		return v.logIn(w, arguments["userName"], arguments["password"])
	case v.keys[cookie] == "", call.Cookie.Text != "" && call.Cookie.Text != cookie:
		return "", "NotAuthenticated"
	case call.Is("Logout"):
		delete(v.keys, cookie)
	case call.Use() == vimsoap.Creates:
		return vimsoap.Reference("returnval", "PropertyCollector", "session["+v.keys[cookie]+"]"+rand.Text()), ""
	}
	return "", ""
}

func (v *VCenter) logIn(w http.ResponseWriter, user, password string) (result, fault string) {
	v.logins++
	if !isAccepted(user, password) {
		return "", "InvalidLogin"
	}
	if v.keys == nil {
		v.keys = map[string]string{}
	}
	cookie := rand.Text()
	v.keys[cookie] = rand.Text()
	v.peak = max(v.peak, len(v.keys))
	w.Header().Set("Set-Cookie", vimsoap.Cookie+`="`+cookie+`"; Path=/; HttpOnly; Secure;`)
	return "<returnval>" + vimsoap.UserSession(v.keys[cookie], `VSPHERE.LOCAL\platform`) + "</returnval>", ""
}

// logInToREST gives a session that is not kept, since no other call of that API is served.
func (*VCenter) logInToREST(w http.ResponseWriter, user, password string) {
	if !isAccepted(user, password) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	_, _ = fmt.Fprintf(w, `{"value": %q}`, rand.Text())
}

func isAccepted(user, password string) bool {
	return user == Username && strings.HasPrefix(password, Password)
}

func (v *VCenter) upload(w http.ResponseWriter, r *http.Request, cookie string) {
	v.mu.Lock()
	isOpen := v.keys[cookie] != ""
	v.mu.Unlock()
	if !isOpen {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	size, _ := io.Copy(io.Discard, r.Body) // The size shows an error.
	_, _ = fmt.Fprintf(w, "stored %d bytes", size)
}
