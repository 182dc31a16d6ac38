package fakehetzner

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

const (
	loadBalancerType = "lb11"
	maxTargets       = 25
)

// A LoadBalancer forwards each of its services to all of its targets.
type LoadBalancer struct {
	ID       int64
	Name     string
	Labels   map[string]string
	Services []Service
	// Targets has the ids of servers.
	Targets []int64
}

// A Service is one port of a LoadBalancer.
type Service struct {
	Protocol        string `json:"protocol"`
	ListenPort      int    `json:"listen_port"`
	DestinationPort int    `json:"destination_port"`
}

// LoadBalancers returns those of a project.
func (c Cloud) LoadBalancers(name string) (all []LoadBalancer) {
	c.Read(name, func(p *project) {
		for _, b := range p.balancers {
			all = append(all, LoadBalancer{b.ID, b.Name, b.Labels, slices.Clone(b.Services), slices.Clone(b.Targets)})
		}
	})
	return all
}

func (b *LoadBalancer) render() object {
	targets := []object{}
	for _, id := range b.Targets {
		targets = append(targets, object{"type": "server", "server": object{"id": id}, "use_private_ip": false})
	}
	return object{
		"id": b.ID, "name": b.Name, "labels": b.Labels, "location": entry(Location),
		"load_balancer_type": object{"id": catalogID, "name": loadBalancerType, "max_targets": maxTargets},
		"algorithm":          object{"type": "round_robin"},
		"services":           append([]Service{}, b.Services...),
		"targets":            targets,
		"public_net": object{
			"enabled": true,
			"ipv4":    object{"ip": publicAddress(b.ID)},
			"ipv6":    object{"ip": fmt.Sprintf("2001:db8::%x", b.ID)},
		},
	}
}

func (p *project) listBalancers(r *http.Request) tokenapi.Reply {
	selects, ok := filterOf(r)
	if !ok {
		return invalid("label_selector")
	}
	found := []object{}
	for _, b := range p.balancers {
		if selects(b.Name, b.Labels) {
			found = append(found, b.render())
		}
	}
	return list("load_balancers", found)
}

func (p *project) createBalancer(r *http.Request) tokenapi.Reply {
	var asked struct {
		Name     string            `json:"name"`
		Type     any               `json:"load_balancer_type"`
		Location string            `json:"location"`
		Labels   map[string]string `json:"labels"`
	}
	switch {
	case !tokenapi.Decode(r, &asked):
		return badJSON
	case asked.Name == "":
		return invalid("name")
	case !names(asked.Type, loadBalancerType):
		return invalid("load_balancer_type")
	case !names(asked.Location, Location):
		return invalid("location")
	case slices.ContainsFunc(p.balancers, func(b *LoadBalancer) bool { return b.Name == asked.Name }):
		return failure(http.StatusConflict, "uniqueness_error", "name is already used")
	}
	b := &LoadBalancer{ID: tokenapi.NewID(), Name: asked.Name, Labels: asked.Labels}
	p.balancers = append(p.balancers, b)
	return reply(http.StatusCreated, object{"load_balancer": b.render(), "action": finished})
}

// A balancerCall answers a call whose path has the id of one of the project's load balancers.
type balancerCall func(p *project, b *LoadBalancer, r *http.Request) tokenapi.Reply

func onBalancer(answer balancerCall) func(*project, *http.Request) tokenapi.Reply {
	return func(p *project, r *http.Request) tokenapi.Reply {
		i := slices.IndexFunc(p.balancers, func(b *LoadBalancer) bool { return b.ID == pathID(r) })
		if i < 0 {
			return notFound
		}
		return answer(p, p.balancers[i], r)
	}
}

func getBalancer(_ *project, b *LoadBalancer, _ *http.Request) tokenapi.Reply {
	return reply(http.StatusOK, object{"load_balancer": b.render()})
}

func deleteBalancer(p *project, b *LoadBalancer, _ *http.Request) tokenapi.Reply {
	p.balancers = slices.DeleteFunc(p.balancers, func(other *LoadBalancer) bool { return other == b })
	return reply(http.StatusNoContent, nil)
}

func isPort(number int) bool { return number >= 1 && number <= 65535 }

// invalidField returns the name of a field that is wrong, if any.
func (s Service) invalidField() string {
	switch {
	case s.Protocol != "tcp":
		return "protocol"
	case !isPort(s.ListenPort):
		return "listen_port"
	case !isPort(s.DestinationPort):
		return "destination_port"
	}
	return ""
}

func (b *LoadBalancer) indexOfService(listenPort int) int {
	return slices.IndexFunc(b.Services, func(s Service) bool { return s.ListenPort == listenPort })
}

// withService answers a call whose body is a valid Service.
func withService(answer func(*LoadBalancer, Service) tokenapi.Reply) balancerCall {
	return func(_ *project, b *LoadBalancer, r *http.Request) tokenapi.Reply {
		var service Service
		if !tokenapi.Decode(r, &service) {
			return badJSON
		}
		if field := service.invalidField(); field != "" {
			return invalid(field)
		}
		return answer(b, service)
	}
}

func addService(b *LoadBalancer, service Service) tokenapi.Reply {
	if b.indexOfService(service.ListenPort) >= 0 {
		return failure(http.StatusPreconditionFailed, "source_port_already_used", "the source port is already used")
	}
	b.Services = append(b.Services, service)
	return reply(http.StatusCreated, object{"action": finished})
}

func updateService(b *LoadBalancer, service Service) tokenapi.Reply {
	i := b.indexOfService(service.ListenPort)
	if i < 0 {
		return notFound
	}
	b.Services[i] = service
	return reply(http.StatusCreated, object{"action": finished})
}

func addTarget(p *project, b *LoadBalancer, r *http.Request) tokenapi.Reply {
	var target struct {
		Type         string
		Server       struct{ ID int64 }
		UsePrivateIP bool `json:"use_private_ip"`
	}
	switch {
	case !tokenapi.Decode(r, &target):
		return badJSON
	case target.Type != "server":
		return invalid("type")
	case target.UsePrivateIP:
		return invalid("use_private_ip")
	case !slices.ContainsFunc(p.servers, func(s Server) bool { return s.ID == target.Server.ID }):
		return notFound
	case slices.Contains(b.Targets, target.Server.ID):
		return failure(http.StatusConflict, "target_already_defined", "the target is already defined")
	case len(b.Targets) == maxTargets:
		return failure(http.StatusForbidden, "resource_limit_exceeded", "the load balancer has too many targets")
	}
	b.Targets = append(b.Targets, target.Server.ID)
	return reply(http.StatusCreated, object{"action": finished})
}
