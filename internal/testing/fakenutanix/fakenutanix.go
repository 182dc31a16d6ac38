// Package fakenutanix is a stand-in for version 3 of the API of Nutanix's Prism, with the calls of a Machine's life.
// Every call needs a password, or both cookies of a session.
package fakenutanix

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/credbroker/credbroker/internal/testing/sessionbook"
	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// These are where the API is, and all that its catalog has.
const (
	Host    = "prism.cloud.test"
	Port    = "9440"
	URL     = "https://" + Host + ":" + Port
	Base    = "/api/nutanix/v3"
	Cluster = "cluster-one"
	Project = "machines"
	Subnet  = "nodes"
	Image   = "ubuntu"
)

const (
	gatewayCookie, iamCookie = "NTNX_IGW_SESSION", "NTNX_MERCURY_IAM_SESSION"
	// catalogID is the id of all that the catalog has.
	catalogID = "00000000-0000-4000-8000-ffffffffffff"
)

type object = map[string]any

type vm struct {
	account, name string
	number        int64
}

// A Prism is an http.Handler. Allow makes a user.
type Prism struct {
	sessionbook.Book
	mux *http.ServeMux

	mu  sync.Mutex
	vms map[string]vm // by id
}

// A call is a request that has proved who sent it.
type call struct {
	*http.Request
	account, session string
}

// New returns a Prism with no user.
func New() *Prism {
	p := &Prism{mux: http.NewServeMux(), vms: map[string]vm{}}
	// The real one has no session in this reply. Here it is for a test of the mask.
	p.handle("GET", "/users/me", func(c call) (int, any) {
		return http.StatusOK, object{"status": object{"name": c.account}, "echo": c.session}
	})
	p.handle("GET", "/logout", func(c call) (int, any) {
		p.LogOut(c.session)
		return http.StatusOK, object{}
	})
	p.handle("POST", "/oauth/client", func(call) (int, any) { return http.StatusOK, object{"client_secret": "new"} })
	for kind, name := range map[string]string{"cluster": Cluster, "project": Project, "subnet": Subnet, "image": Image} {
		status := object{"name": name, "resources": object{"size_bytes": 1 << 30}}
		entity := object{"metadata": object{"kind": kind, "uuid": catalogID}, "status": status}
		p.handle("POST", "/"+kind+"s/list", func(c call) (int, any) { return list(c, kind, []object{entity}) })
	}
	p.handle("GET", "/tasks/{id}", func(call) (int, any) { return http.StatusOK, object{"status": "SUCCEEDED"} })
	p.handle("POST", "/vms", p.createVM)
	p.handle("POST", "/vms/list", p.listVMs)
	p.handle("GET", "/vms/{id}", p.getVM)
	p.handle("DELETE", "/vms/{id}", p.deleteVM)
	return p
}

// VMs counts those of all accounts.
func (p *Prism) VMs() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.vms)
}

func (p *Prism) ServeHTTP(w http.ResponseWriter, r *http.Request) { p.mux.ServeHTTP(w, r) }

func (p *Prism) handle(method, path string, answer func(call) (status int, body any)) {
	p.mux.HandleFunc(method+" "+Base+path, func(w http.ResponseWriter, r *http.Request) {
		session := p.sessionOf(w, r)
		account := p.AccountOf(session)
		if account == "" {
			http.Error(w, "Authentication required.", http.StatusUnauthorized)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		status, body := answer(call{r, account, session})
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // Only the connection can fail.
	})
}

// sessionOf opens a session for a request with a password, and sets its cookies.
func (p *Prism) sessionOf(w http.ResponseWriter, r *http.Request) string {
	if user, password, ok := r.BasicAuth(); ok {
		session := p.LogIn(user, password)
		if session != "" {
			for name, value := range map[string]string{gatewayCookie: session, iamCookie: session, "locale": "me"} {
				w.Header().Add("Set-Cookie", name+"="+value+"; Path=/; Secure; HttpOnly")
			}
		}
		return session
	}
	gateway, iam := r.CookiesNamed(gatewayCookie), r.CookiesNamed(iamCookie)
	if len(gateway) != 1 || len(iam) != 1 || gateway[0].Value != iam[0].Value {
		return ""
	}
	return gateway[0].Value
}

func failure(status int, reason string) (int, any) {
	return status, object{"state": "ERROR", "code": status, "message_list": []object{{"reason": reason}}}
}

// list ignores the filter, since clients compare the names themselves.
func list(c call, kind string, entities []object) (int, any) {
	var query struct{ Kind string }
	if !tokenapi.Decode(c.Request, &query) || query.Kind != kind {
		return failure(http.StatusUnprocessableEntity, "INVALID_REQUEST")
	}
	return http.StatusOK, object{"metadata": object{"total_matches": len(entities)}, "entities": entities}
}

func (p *Prism) render(id string) object {
	nic := object{"ip_endpoint_list": []object{{"ip": fmt.Sprintf("203.0.113.%d", p.vms[id].number%250+1)}}}
	return object{
		"metadata": object{"kind": "vm", "uuid": id},
		"status": object{
			"name":              p.vms[id].name,
			"execution_context": object{"task_uuid": id},
			"resources":         object{"power_state": "ON", "nic_list": []object{nic}},
		},
	}
}

func (p *Prism) createVM(c call) (int, any) {
	var launch struct {
		Spec struct {
			Name    string
			Cluster struct{ UUID string } `json:"cluster_reference"`
		}
	}
	if !tokenapi.Decode(c.Request, &launch) || launch.Spec.Name == "" || launch.Spec.Cluster.UUID != catalogID {
		return failure(http.StatusUnprocessableEntity, "INVALID_REQUEST")
	}
	number := tokenapi.NewID()
	id := fmt.Sprintf("00000000-0000-4000-8000-%012x", number)
	p.vms[id] = vm{c.account, launch.Spec.Name, number}
	return http.StatusAccepted, p.render(id)
}

func (p *Prism) listVMs(c call) (int, any) {
	own := []object{}
	for _, id := range slices.Sorted(maps.Keys(p.vms)) {
		if p.vms[id].account == c.account {
			own = append(own, p.render(id))
		}
	}
	return list(c, "vm", own)
}

func (p *Prism) getVM(c call) (int, any) {
	if p.vms[c.PathValue("id")].account != c.account {
		return failure(http.StatusNotFound, "ENTITY_NOT_FOUND")
	}
	return http.StatusOK, p.render(c.PathValue("id"))
}

func (p *Prism) deleteVM(c call) (int, any) {
	status, body := p.getVM(c)
	if status != http.StatusOK {
		return status, body
	}
	delete(p.vms, c.PathValue("id"))
	return http.StatusAccepted, body
}
