package fakemachines

import (
	"net/http"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// Scaleway returns a stand-in for its Instance and Marketplace APIs. A new server is stopped.
func Scaleway() *Cloud {
	const servers, image = "/instance/v1/zones/" + Region + "/servers", "11111111-2222-4333-8444-555555555555"
	c := newCloud("https://api.scaleway.com", func(status int) object { return object{"message": http.StatusText(status)} })
	c.TakeTokenIn("X-Auth-Token", "")
	render := func(s *server) object {
		state := "stopped"
		if s.isRunning {
			state = "running"
		}
		addresses := []object{{"address": s.ipv4()}}
		return object{"id": s.id(), "name": s.name, "tags": s.tags, "state": state, "public_ips": addresses}
	}
	c.handleFixed("GET /marketplace/v2/local-images", object{
		"local_images": []object{{"id": image, "compatible_commercial_types": []string{Size}}}, "total_count": 1,
	})
	c.Handle("GET "+servers, func(a *account, r *http.Request) tokenapi.Reply {
		found := a.list(render)
		if page := r.URL.Query().Get("page"); page != "" && page != "1" {
			found = nil
		}
		return ok(object{"servers": found, "total_count": len(a.servers)})
	})
	c.Handle("POST "+servers, func(a *account, r *http.Request) tokenapi.Reply {
		var launch struct {
			Name, Image string
			Tags        []string
			Type        string `json:"commercial_type"`
		}
		if !tokenapi.Decode(r, &launch) || launch.Image != image || launch.Type != Size {
			return c.invalid
		}
		return tokenapi.Reply{Status: http.StatusCreated, Body: object{"server": render(a.add(launch.Name, launch.Tags))}}
	})
	c.handleServer("PATCH "+servers+"/{id}/user_data/cloud-init", func(*account, *server, *http.Request) tokenapi.Reply {
		return tokenapi.Reply{Status: http.StatusNoContent}
	})
	c.handleServer("POST "+servers+"/{id}/action", func(a *account, s *server, r *http.Request) tokenapi.Reply {
		var body struct{ Action string }
		tokenapi.Decode(r, &body) // An unreadable body names no action.
		switch body.Action {
		case "poweron":
			s.isRunning = true
		case "terminate":
			a.remove(s)
		default:
			return c.invalid
		}
		return tokenapi.Reply{Status: http.StatusAccepted, Body: object{"task": object{"id": s.id()}}}
	})
	return c
}
