// Package fakeopenstack is a stand-in for Nova, Neutron, Glance, Octavia and Cinder, with enough of each for the whole
// life of a Machine, a load balancer and a volume.
// It has every token validated by a Keystone, keeps each project's resources apart, and refuses what it does not know.
package fakeopenstack

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// The names of what every project can use.
const (
	Image           = "ubuntu"
	Flavor          = "m1.small"
	Zone            = "nova"
	Network         = "private"
	Subnet          = "private-v4"
	ExternalNetwork = "public"
)

// Their ids.
const (
	ImageID           = "6f2f0a52-0d0e-4c53-9d35-000000000001"
	FlavorID          = "2"
	NetworkID         = "6f2f0a52-0d0e-4c53-9d35-000000000002"
	subnetID          = "6f2f0a52-0d0e-4c53-9d35-000000000003"
	ExternalNetworkID = "6f2f0a52-0d0e-4c53-9d35-000000000004"
)

type object = map[string]any

// A Cloud is safe for concurrent use.
type Cloud struct {
	tokens validator

	mu          sync.Mutex
	projects    map[string]*project // by name
	lastAddress netip.Addr
}

// A project has one tenant's resources.
type project struct {
	id                         string
	newAddress                 func() string
	servers                    []Server
	ports, groups, floatingIPs []object
	balancers                  []LoadBalancer
	volumes                    []*Volume
}

// New returns a Cloud that validates tokens at a Keystone's /v3 URL, with a token that may do so.
func New(keystoneURL, serviceToken string) *Cloud {
	return &Cloud{
		tokens:   validator{keystone: keystoneURL, serviceToken: serviceToken},
		projects: map[string]*project{}, lastAddress: netip.MustParseAddr("10.0.0.1"),
	}
}

// newAddress returns one that no server of any project has had.
func (c *Cloud) newAddress() string {
	c.lastAddress = c.lastAddress.Next()
	return c.lastAddress.String()
}

// Servers returns those of the project with a name, oldest first.
func (c *Cloud) Servers(projectName string) (servers []Server) {
	c.read(projectName, func(p *project) { servers = slices.Clone(p.servers) })
	return servers
}

// read shows a project to a function while nothing changes it, unless no call has been made for that project.
func (c *Cloud) read(projectName string, look func(*project)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.projects[projectName]; p != nil {
		look(p)
	}
}

// An operation answers a call that has a valid token of a project. It runs under the Cloud's lock.
type operation func(p *project, r *http.Request) (status int, body object)

// authenticated does what Keystone's middleware does in front of each service.
func (c *Cloud) authenticated(answer operation) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		owner, status := c.tokens.validate(r)
		if status != http.StatusOK {
			_, body := failure(status, "The request you have made requires authentication.")
			reply(w, status, body)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.projects[owner.Name] == nil {
			c.projects[owner.Name] = &project{id: owner.ID, newAddress: c.newAddress}
		}
		status, body := answer(c.projects[owner.Name], r)
		reply(w, status, body)
	}
}

func reply(w http.ResponseWriter, status int, body object) {
	w.Header().Set("X-Openstack-Request-Id", "req-"+newID())
	if body == nil {
		w.WriteHeader(status)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client will notice.
}

func failure(status int, format string, args ...any) (int, object) {
	return status, object{"error": object{"code": status, "message": fmt.Sprintf(format, args...)}}
}

// decode reads a JSON body, and refuses a field that into lacks.
func decode(r *http.Request, into any) error {
	if kind := r.Header.Get("Content-Type"); !strings.HasPrefix(kind, "application/json") {
		return fmt.Errorf("the content type %q is not JSON's", kind)
	}
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	return decoder.Decode(into)
}

// list answers with the items that have the query's values. Like Neutron, it refuses a filter that it does not know.
func list(r *http.Request, collection string, items []object, filters ...string) (int, object) {
	found := append([]object{}, items...)
	for name, values := range r.URL.Query() {
		if !slices.Contains(filters, name) {
			return failure(http.StatusBadRequest, "%s is not a filter of %s", name, collection)
		}
		found = slices.DeleteFunc(found, func(item object) bool { return item[name] != values[0] })
	}
	return http.StatusOK, object{collection: found}
}

func withID(id string) func(object) bool {
	return func(item object) bool { return item["id"] == id }
}

// version describes an API to clients that discover it, which they do with no token.
func version(id, url string) object {
	return object{"id": id, "status": "CURRENT", "links": []object{{"rel": "self", "href": url}}}
}

func public(body object) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { reply(w, http.StatusOK, body) }
}

func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
