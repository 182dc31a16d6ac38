// Package fakehetzner is a stand-in for the Hetzner Cloud API, with the calls of a Machine's life and of a
// load balancer's. Each project opens to one token. It has no networks, firewalls or placement groups.
package fakehetzner

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// These are where the API is, and all that its catalog has.
const (
	Host       = "api.hetzner.cloud"
	URL        = "https://" + Host + "/v1"
	Location   = "fsn1"
	ServerType = "cx23"
	Image      = "ubuntu-24.04"
)

const (
	// catalogID is the id of the one location, server type, image and type of load balancer.
	catalogID   = 1
	maxUserData = 32 << 10
)

type object = map[string]any

// A Server is what a launch made.
type Server struct {
	ID       int64
	Name     string
	Labels   map[string]string
	UserData string
}

type project struct {
	servers   []Server
	sshKeys   []int64
	balancers []*LoadBalancer
}

// A Cloud is an http.Handler. SetToken makes a project.
type Cloud struct{ *tokenapi.API[project] }

var (
	unauthorized = failure(http.StatusUnauthorized, "unauthorized", "unable to authenticate")
	notFound     = failure(http.StatusNotFound, "not_found", "not found")
	badJSON      = failure(http.StatusBadRequest, "json_error", "invalid JSON")
	// finished is an action. Everything here takes effect at once.
	finished = object{"id": 1, "status": "success", "progress": 100}
)

// New returns a Cloud with no project.
func New() Cloud {
	api := tokenapi.New[project]("X-Correlation-Id", unauthorized, notFound)
	api.Handle("GET /v1/locations", catalog("locations", Location))
	api.Handle("GET /v1/server_types", catalog("server_types", ServerType))
	api.Handle("GET /v1/images", catalog("images", Image))
	api.Handle("POST /v1/ssh_keys", (*project).createSSHKey)
	api.Handle("DELETE /v1/ssh_keys/{id}", (*project).deleteSSHKey)
	api.Handle("GET /v1/servers", (*project).listServers)
	api.Handle("POST /v1/servers", (*project).createServer)
	api.Handle("GET /v1/servers/{id}", (*project).getServer)
	api.Handle("DELETE /v1/servers/{id}", (*project).deleteServer)
	api.Handle("POST /v1/servers/{id}/actions/{action}", (*project).actOnServer)
	api.Handle("GET /v1/load_balancer_types", catalog("load_balancer_types", loadBalancerType))
	api.Handle("GET /v1/load_balancers", (*project).listBalancers)
	api.Handle("POST /v1/load_balancers", (*project).createBalancer)
	api.Handle("GET /v1/load_balancers/{id}", onBalancer(getBalancer))
	api.Handle("DELETE /v1/load_balancers/{id}", onBalancer(deleteBalancer))
	api.Handle("POST /v1/load_balancers/{id}/actions/add_service", onBalancer(withService(addService)))
	api.Handle("POST /v1/load_balancers/{id}/actions/update_service", onBalancer(withService(updateService)))
	api.Handle("POST /v1/load_balancers/{id}/actions/add_target", onBalancer(addTarget))
	return Cloud{api}
}

// Servers returns those of a project.
func (c Cloud) Servers(name string) (servers []Server) {
	c.Read(name, func(p *project) { servers = slices.Clone(p.servers) })
	return servers
}

func reply(status int, body any) tokenapi.Reply { return tokenapi.Reply{Status: status, Body: body} }

func failure(status int, code, message string) tokenapi.Reply {
	return reply(status, object{"error": object{"code": code, "message": message}})
}

func invalid(field string) tokenapi.Reply {
	return failure(http.StatusUnprocessableEntity, "invalid_input", "invalid input in field '"+field+"'")
}

func list(kind string, items []object) tokenapi.Reply {
	pagination := object{"page": 1, "last_page": 1, "total_entries": len(items)}
	return reply(http.StatusOK, object{kind: items, "meta": object{"pagination": pagination}})
}

func catalog(kind, name string) func(*project, *http.Request) tokenapi.Reply {
	return func(_ *project, r *http.Request) tokenapi.Reply {
		wanted := r.URL.Query().Get("name")
		if wanted != "" && wanted != name {
			return list(kind, []object{})
		}
		return list(kind, []object{entry(name)})
	}
}

func entry(name string) object { return object{"id": catalogID, "name": name, "architecture": "x86"} }

// names reports whether a field of a launch gives the catalog's entry, by its name or by its id.
func names(field any, name string) bool {
	return slices.Contains([]string{name, strconv.Itoa(catalogID)}, fmt.Sprint(field))
}

func pathID(r *http.Request) int64 {
	id, _ := strconv.ParseInt(r.PathValue("id"), 10, 64) // Nothing has the id 0.
	return id
}

func (p *project) createSSHKey(r *http.Request) tokenapi.Reply {
	var key struct {
		Name      string `json:"name"`
		PublicKey string `json:"public_key"`
	}
	switch {
	case !tokenapi.Decode(r, &key):
		return badJSON
	case key.Name == "":
		return invalid("name")
	case !strings.HasPrefix(key.PublicKey, "ssh-"):
		return invalid("public_key")
	}
	id := tokenapi.NewID()
	p.sshKeys = append(p.sshKeys, id)
	created := object{"id": id, "name": key.Name, "public_key": key.PublicKey}
	return reply(http.StatusCreated, object{"ssh_key": created})
}

func (p *project) deleteSSHKey(r *http.Request) tokenapi.Reply {
	i := slices.Index(p.sshKeys, pathID(r))
	if i < 0 {
		return notFound
	}
	p.sshKeys = slices.Delete(p.sshKeys, i, i+1)
	return reply(http.StatusNoContent, nil)
}

func publicAddress(id int64) string { return fmt.Sprintf("203.0.113.%d", id%250+1) }

func (s Server) render() object {
	return object{
		"id": s.ID, "name": s.Name, "status": "running", "labels": s.Labels,
		"server_type": entry(ServerType), "location": entry(Location),
		"public_net": object{"ipv4": object{"ip": publicAddress(s.ID)}},
	}
}

// filterOf knows the filter name, and a label_selector of the form KEY=VALUE or KEY==VALUE.
func filterOf(r *http.Request) (selects func(name string, labels map[string]string) bool, ok bool) {
	wanted, selector := r.URL.Query().Get("name"), r.URL.Query().Get("label_selector")
	key, value, hasLabel := strings.Cut(strings.Replace(selector, "==", "=", 1), "=")
	selects = func(name string, labels map[string]string) bool {
		return (wanted == "" || wanted == name) && (!hasLabel || labels[key] == value)
	}
	return selects, selector == "" || hasLabel
}

func (p *project) listServers(r *http.Request) tokenapi.Reply {
	selects, ok := filterOf(r)
	if !ok {
		return invalid("label_selector")
	}
	found := []object{}
	for _, server := range p.servers {
		if selects(server.Name, server.Labels) {
			found = append(found, server.render())
		}
	}
	return list("servers", found)
}

func (p *project) createServer(r *http.Request) tokenapi.Reply {
	var launch struct {
		Name       string            `json:"name"`
		ServerType any               `json:"server_type"`
		Image      any               `json:"image"`
		Location   string            `json:"location"`
		SSHKeys    []int64           `json:"ssh_keys"`
		UserData   string            `json:"user_data"`
		Labels     map[string]string `json:"labels"`
	}
	switch {
	case !tokenapi.Decode(r, &launch):
		return badJSON
	case launch.Name == "":
		return invalid("name")
	case !names(launch.ServerType, ServerType):
		return invalid("server_type")
	case !names(launch.Image, Image):
		return invalid("image")
	case launch.Location != "" && !names(launch.Location, Location):
		return invalid("location")
	case slices.ContainsFunc(launch.SSHKeys, func(id int64) bool { return !slices.Contains(p.sshKeys, id) }):
		return invalid("ssh_keys")
	case len(launch.UserData) > maxUserData:
		return invalid("user_data")
	case slices.ContainsFunc(p.servers, func(s Server) bool { return s.Name == launch.Name }):
		return failure(http.StatusConflict, "uniqueness_error", "server name is already used")
	}
	server := Server{ID: tokenapi.NewID(), Name: launch.Name, Labels: launch.Labels, UserData: launch.UserData}
	p.servers = append(p.servers, server)
	body := object{"server": server.render(), "action": finished, "next_actions": []object{}, "root_password": nil}
	if len(launch.SSHKeys) == 0 {
		body["root_password"] = rand.Text()
	}
	return reply(http.StatusCreated, body)
}

func (p *project) indexOfServer(r *http.Request) int {
	return slices.IndexFunc(p.servers, func(s Server) bool { return s.ID == pathID(r) })
}

func (p *project) getServer(r *http.Request) tokenapi.Reply {
	i := p.indexOfServer(r)
	if i < 0 {
		return notFound
	}
	return reply(http.StatusOK, object{"server": p.servers[i].render()})
}

func (p *project) deleteServer(r *http.Request) tokenapi.Reply {
	i := p.indexOfServer(r)
	if i < 0 {
		return notFound
	}
	p.servers = slices.Delete(p.servers, i, i+1)
	return reply(http.StatusOK, object{"action": finished})
}

func (p *project) actOnServer(r *http.Request) tokenapi.Reply {
	if p.indexOfServer(r) < 0 {
		return notFound
	}
	body := object{"action": finished}
	switch r.PathValue("action") {
	case "reset_password", "enable_rescue", "rebuild":
		body["root_password"] = rand.Text()
	case "request_console":
		body["password"] = rand.Text()
	case "reboot":
	default:
		return notFound
	}
	return reply(http.StatusCreated, body)
}
