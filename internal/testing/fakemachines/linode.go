package fakemachines

import (
	"fmt"
	"net/http"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// Linode returns a stand-in for its API v4.
func Linode() *Cloud {
	c := newCloud("https://api.linode.com", func(status int) object {
		return object{"errors": []object{{"reason": http.StatusText(status)}}}
	})
	render := func(s *server) object {
		return object{
			"id": s.number, "label": s.name, "tags": s.tags, "status": "running",
			"ipv4": []string{s.ipv4()}, "ipv6": fmt.Sprintf("2001:db8::%x/128", s.number),
		}
	}
	c.handleFixed("GET /v4/profile", object{"username": "platform"})
	c.handleFixed("GET /v4/regions/"+Region, object{"id": Region})
	c.handleFixed("GET /v4/linode/types/"+Size, object{"id": Size})
	c.Handle("GET /v4/linode/instances", func(a *account, _ *http.Request) tokenapi.Reply {
		return ok(object{"data": a.list(render), "page": 1, "pages": 1, "results": len(a.servers)})
	})
	c.Handle("POST /v4/linode/instances", func(a *account, r *http.Request) tokenapi.Reply {
		var launch struct {
			Label, Region, Type string
			Tags                []string
			Password            string `json:"root_pass"`
		}
		if !tokenapi.Decode(r, &launch) || launch.Region != Region || launch.Type != Size || launch.Password == "" {
			return c.invalid
		}
		return ok(render(a.add(launch.Label, launch.Tags)))
	})
	c.handleServer("GET /v4/linode/instances/{id}", func(_ *account, s *server, _ *http.Request) tokenapi.Reply {
		return ok(render(s))
	})
	c.handleServer("DELETE /v4/linode/instances/{id}", func(a *account, s *server, _ *http.Request) tokenapi.Reply {
		a.remove(s)
		return ok(object{})
	})
	return c
}
