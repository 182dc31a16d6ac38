package fakemachines

import (
	"fmt"
	"net/http"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// Vultr returns a stand-in for its API v2.
func Vultr() *Cloud {
	c := newCloud("https://api.vultr.com", func(status int) object {
		return object{"error": http.StatusText(status), "status": status}
	})
	render := func(s *server) object {
		return object{
			"id": s.id(), "label": s.name, "tags": s.tags, "status": "active", "kvm": "https://console.test/" + s.id(),
			"main_ip": s.ipv4(), "internal_ip": fmt.Sprintf("10.1.0.%d", s.number%250+1),
		}
	}
	onePage := object{"links": object{"next": "", "prev": ""}}
	c.handleFixed("GET /v2/account", object{"account": object{"name": "platform"}})
	c.handleFixed("GET /v2/regions/"+Region+"/availability", object{"available_plans": []string{Size}})
	c.handleFixed("GET /v2/vpcs", object{"vpcs": []object{}, "meta": onePage})
	c.handleFixed("GET /v2/vpc2", object{"vpcs": []object{}, "meta": onePage})
	c.Handle("GET /v2/instances", func(a *account, _ *http.Request) tokenapi.Reply {
		return ok(object{"instances": a.list(render), "meta": onePage})
	})
	c.Handle("POST /v2/instances", func(a *account, r *http.Request) tokenapi.Reply {
		var launch struct {
			Label, Region, Plan string
			Tags                []string
		}
		if !tokenapi.Decode(r, &launch) || launch.Region != Region || launch.Plan != Size {
			return c.invalid
		}
		created := render(a.add(launch.Label, launch.Tags))
		created["default_password"] = "the password of root"
		return tokenapi.Reply{Status: http.StatusAccepted, Body: object{"instance": created}}
	})
	c.handleServer("DELETE /v2/instances/{id}", func(a *account, s *server, _ *http.Request) tokenapi.Reply {
		a.remove(s)
		return tokenapi.Reply{Status: http.StatusNoContent}
	})
	return c
}
