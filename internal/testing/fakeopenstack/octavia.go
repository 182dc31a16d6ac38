package fakeopenstack

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
)

// A LoadBalancer is made in one call, with its listeners and their pools.
type LoadBalancer struct {
	ID          string     `json:"id"`
	Name        string     `json:"name"`
	Description string     `json:"description"`
	Provider    string     `json:"provider"`
	Tags        []string   `json:"tags"`
	Subnet      string     `json:"vip_subnet_id"`
	Listeners   []Listener `json:"listeners"`

	address, portID string
}

// A Listener is one port of a LoadBalancer.
type Listener struct {
	ID       string   `json:"id"`
	Name     string   `json:"name"`
	Protocol string   `json:"protocol"`
	Port     int      `json:"protocol_port"`
	Tags     []string `json:"tags"`
	Pool     Pool     `json:"default_pool"`

	AllowedCIDRs         []string `json:"allowed_cidrs"`
	ConnectionLimit      int      `json:"connection_limit"`
	TimeoutClientData    int      `json:"timeout_client_data"`
	TimeoutMemberConnect int      `json:"timeout_member_connect"`
	TimeoutMemberData    int      `json:"timeout_member_data"`
	TimeoutTCPInspect    int      `json:"timeout_tcp_inspect"`
}

// A Pool is where a Listener forwards to.
type Pool struct {
	ID        string   `json:"id"`
	Name      string   `json:"name"`
	Protocol  string   `json:"protocol"`
	Algorithm string   `json:"lb_algorithm"`
	Members   []Member `json:"members"`
}

// A Member is one address of a Pool.
type Member struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Port    int    `json:"protocol_port"`
	Subnet  string `json:"subnet_id"`
}

// Octavia returns the load balancer service. Clients reach its path / at url.
func (c *Cloud) Octavia(url string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", public(object{"versions": []object{version("v2.27", url+"/v2")}}))
	for pattern, answer := range map[string]operation{
		"GET /v2.0/lbaas/loadbalancers":         (*project).listBalancers,
		"POST /v2.0/lbaas/loadbalancers":        (*project).createBalancer,
		"GET /v2.0/lbaas/loadbalancers/{id}":    (*project).showBalancer,
		"DELETE /v2.0/lbaas/loadbalancers/{id}": (*project).deleteBalancer,
		"GET /v2.0/lbaas/listeners":             (*project).listListeners,
		"GET /v2.0/lbaas/pools":                 (*project).listPools,
		"GET /v2.0/lbaas/pools/{id}/members":    (*project).listMembers,
		"PUT /v2.0/lbaas/pools/{id}/members":    (*project).replaceMembers,
	} {
		mux.Handle(pattern, c.authenticated(answer))
	}
	return mux
}

// LoadBalancers returns those of the project with a name.
func (c *Cloud) LoadBalancers(projectName string) (all []LoadBalancer) {
	c.read(projectName, func(p *project) {
		for _, b := range p.balancers {
			b.Listeners = slices.Clone(b.Listeners)
			all = append(all, b)
		}
	})
	return all
}

func (b LoadBalancer) render(status string) object {
	return object{
		"id": b.ID, "name": b.Name, "description": b.Description, "provider": b.Provider, "tags": b.Tags,
		"vip_subnet_id": b.Subnet, "vip_address": b.address, "vip_port_id": b.portID, "provisioning_status": status,
	}
}

func (p *project) listBalancers(r *http.Request) (int, object) {
	var all []object
	for _, b := range p.balancers {
		all = append(all, b.render("ACTIVE"))
	}
	return list(r, "loadbalancers", all, "name")
}

func isPort(number int) bool { return number >= 1 && number <= 65535 }

func checkMembers(members []Member) error {
	for _, m := range members {
		if _, err := netip.ParseAddr(m.Address); err != nil || !isPort(m.Port) || m.Subnet != subnetID {
			return errors.New("a member needs an address, a port and a subnet that exists")
		}
	}
	return nil
}

func (b LoadBalancer) check() error {
	if b.Subnet != subnetID || b.Provider != "amphora" {
		return errors.New("a load balancer needs a subnet and a provider that exist")
	}
	for _, l := range b.Listeners {
		if l.Protocol != "TCP" || !isPort(l.Port) || l.Pool.Protocol != l.Protocol || l.Pool.Algorithm != "ROUND_ROBIN" {
			return errors.New("a listener needs a TCP port, and a pool with its protocol and an algorithm")
		}
		if err := checkMembers(l.Pool.Members); err != nil {
			return err
		}
	}
	return nil
}

func (p *project) createBalancer(r *http.Request) (int, object) {
	var body struct{ LoadBalancer LoadBalancer }
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	b := body.LoadBalancer
	if err := b.check(); err != nil {
		return failure(http.StatusBadRequest, "Validation failure: %v", err)
	}
	b.ID, b.address = newID(), p.newAddress()
	b.portID = p.addPort(b.ID, b.address)
	for i := range b.Listeners {
		b.Listeners[i].ID, b.Listeners[i].Pool.ID = newID(), newID()
	}
	p.balancers = append(p.balancers, b)
	return http.StatusCreated, object{"loadbalancer": b.render("PENDING_CREATE")}
}

func (p *project) balancerIndex(id string) int {
	return slices.IndexFunc(p.balancers, func(b LoadBalancer) bool { return b.ID == id })
}

func (p *project) showBalancer(r *http.Request) (int, object) {
	i := p.balancerIndex(r.PathValue("id"))
	if i < 0 {
		return failure(http.StatusNotFound, "Load Balancer %s not found.", r.PathValue("id"))
	}
	return http.StatusOK, object{"loadbalancer": p.balancers[i].render("ACTIVE")}
}

func (p *project) deleteBalancer(r *http.Request) (int, object) {
	id := r.PathValue("id")
	i := p.balancerIndex(id)
	switch {
	case i < 0:
		return failure(http.StatusNotFound, "Load Balancer %s not found.", id)
	case len(p.balancers[i].Listeners) > 0 && r.URL.Query().Get("cascade") != "true":
		return failure(http.StatusBadRequest, "Cannot delete Load Balancer %s with children", id)
	}
	p.balancers = slices.Delete(p.balancers, i, i+1)
	p.deletePorts(id)
	return http.StatusNoContent, nil
}

// listeners returns those of the load balancer that a query names.
func (p *project) listeners(r *http.Request) []Listener {
	i := p.balancerIndex(r.URL.Query().Get("loadbalancer_id"))
	if i < 0 {
		return nil
	}
	return p.balancers[i].Listeners
}

func (p *project) listListeners(r *http.Request) (int, object) {
	return http.StatusOK, object{"listeners": append([]Listener{}, p.listeners(r)...)}
}

func (p *project) listPools(r *http.Request) (int, object) {
	pools := []object{}
	for _, l := range p.listeners(r) {
		pools = append(pools, object{
			"id": l.Pool.ID, "name": l.Pool.Name, "protocol": l.Pool.Protocol, "lb_algorithm": l.Pool.Algorithm,
			"listeners": []object{{"id": l.ID}},
		})
	}
	return http.StatusOK, object{"pools": pools}
}

// pool returns nil if there is none.
func (p *project) pool(id string) *Pool {
	for _, b := range p.balancers {
		if i := slices.IndexFunc(b.Listeners, func(l Listener) bool { return l.Pool.ID == id }); i >= 0 {
			return &b.Listeners[i].Pool
		}
	}
	return nil
}

func (p *project) listMembers(r *http.Request) (int, object) {
	pool := p.pool(r.PathValue("id"))
	if pool == nil {
		return failure(http.StatusNotFound, "Pool %s not found.", r.PathValue("id"))
	}
	return http.StatusOK, object{"members": append([]Member{}, pool.Members...)}
}

func (p *project) replaceMembers(r *http.Request) (int, object) {
	pool := p.pool(r.PathValue("id"))
	if pool == nil {
		return failure(http.StatusNotFound, "Pool %s not found.", r.PathValue("id"))
	}
	var body struct{ Members []Member }
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	if err := checkMembers(body.Members); err != nil {
		return failure(http.StatusBadRequest, "Validation failure: %v", err)
	}
	pool.Members = body.Members
	return http.StatusAccepted, nil
}
