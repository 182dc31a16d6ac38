package fakeopenstack

import (
	"fmt"
	"net/http"
	"slices"
)

// Neutron returns the network service. Clients reach its path / at url.
func (c *Cloud) Neutron(url string) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", public(object{"versions": []object{version("v2.0", url+"/v2.0/")}}))
	for pattern, answer := range map[string]operation{
		"GET /v2.0/extensions":            listExtensions,
		"GET /v2.0/networks":              listNetworks,
		"GET /v2.0/subnets":               listSubnets,
		"GET /v2.0/ports":                 (*project).listPorts,
		"GET /v2.0/security-groups":       (*project).listGroups,
		"POST /v2.0/security-groups":      (*project).createGroup,
		"POST /v2.0/security-group-rules": (*project).createRule,
		"GET /v2.0/floatingips":           (*project).listFloatingIPs,
		"POST /v2.0/floatingips":          (*project).createFloatingIP,
		"DELETE /v2.0/floatingips/{id}":   (*project).deleteFloatingIP,
	} {
		mux.Handle(pattern, c.authenticated(answer))
	}
	return mux
}

// FloatingIPs counts those of the project with a name.
func (c *Cloud) FloatingIPs(projectName string) (count int) {
	c.read(projectName, func(p *project) { count = len(p.floatingIPs) })
	return count
}

func listExtensions(_ *project, r *http.Request) (int, object) {
	return list(r, "extensions", []object{{"alias": "router"}, {"alias": "security-group"}})
}

func listNetworks(_ *project, r *http.Request) (int, object) {
	return list(r, "networks", []object{
		{"id": NetworkID, "name": Network, "status": "ACTIVE", "subnets": []string{subnetID}},
		{"id": ExternalNetworkID, "name": ExternalNetwork, "status": "ACTIVE", "router:external": true},
	}, "name")
}

func listSubnets(_ *project, r *http.Request) (int, object) {
	subnet := object{"id": subnetID, "name": Subnet, "network_id": NetworkID, "cidr": "10.0.0.0/8", "ip_version": 4}
	return list(r, "subnets", []object{subnet}, "network_id")
}

// addPort gives a server or a load balancer a port, and returns its id.
func (p *project) addPort(deviceID, address string) string {
	id := newID()
	p.ports = append(p.ports, object{
		"id": id, "device_id": deviceID, "network_id": NetworkID, "status": "ACTIVE",
		"fixed_ips": []object{{"subnet_id": subnetID, "ip_address": address}},
	})
	return id
}

func (p *project) deletePorts(deviceID string) {
	p.ports = slices.DeleteFunc(p.ports, func(port object) bool { return port["device_id"] == deviceID })
}

func (p *project) listPorts(r *http.Request) (int, object) {
	return list(r, "ports", p.ports, "device_id", "network_id")
}

func (p *project) listGroups(r *http.Request) (int, object) {
	return list(r, "security_groups", p.groups, "name")
}

func (p *project) createGroup(r *http.Request) (int, object) {
	var body struct {
		Group struct{ Name string } `json:"security_group"`
	}
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	group := object{"id": newID(), "name": body.Group.Name, "project_id": p.id}
	p.groups = append(p.groups, group)
	return http.StatusCreated, object{"security_group": group}
}

func (p *project) createRule(r *http.Request) (int, object) {
	var body struct {
		Rule struct {
			Direction, Ethertype string
			Group                string `json:"security_group_id"`
			Remote               string `json:"remote_group_id"`
		} `json:"security_group_rule"`
	}
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	if !slices.ContainsFunc(p.groups, withID(body.Rule.Group)) {
		return failure(http.StatusNotFound, "Security group %s does not exist", body.Rule.Group)
	}
	rule := object{
		"id": newID(), "direction": body.Rule.Direction, "ethertype": body.Rule.Ethertype,
		"security_group_id": body.Rule.Group, "remote_group_id": body.Rule.Remote,
	}
	return http.StatusCreated, object{"security_group_rule": rule}
}

func (p *project) listFloatingIPs(r *http.Request) (int, object) {
	return list(r, "floatingips", p.floatingIPs, "floating_network_id", "port_id")
}

func (p *project) createFloatingIP(r *http.Request) (int, object) {
	var body struct {
		FloatingIP struct {
			Network     string `json:"floating_network_id"`
			Port        string `json:"port_id"`
			Description string
		}
	}
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	if body.FloatingIP.Network != ExternalNetworkID || !slices.ContainsFunc(p.ports, withID(body.FloatingIP.Port)) {
		return failure(http.StatusNotFound, "The external network or the port could not be found.")
	}
	ip := object{
		"id": newID(), "status": "ACTIVE", "floating_network_id": ExternalNetworkID, "port_id": body.FloatingIP.Port,
		"floating_ip_address": fmt.Sprint("198.51.100.", 10+len(p.floatingIPs)), "description": body.FloatingIP.Description,
	}
	p.floatingIPs = append(p.floatingIPs, ip)
	return http.StatusCreated, object{"floatingip": ip}
}

func (p *project) deleteFloatingIP(r *http.Request) (int, object) {
	i := slices.IndexFunc(p.floatingIPs, withID(r.PathValue("id")))
	if i < 0 {
		return failure(http.StatusNotFound, "Floating IP %s could not be found", r.PathValue("id"))
	}
	p.floatingIPs = slices.Delete(p.floatingIPs, i, i+1)
	return http.StatusNoContent, nil
}
