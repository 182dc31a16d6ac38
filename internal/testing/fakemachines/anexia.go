package fakemachines

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// Anexia returns a stand-in for the Engine's vSphere and IPAM APIs. A task has its VM's id, and is done at once.
func Anexia() *Cloud {
	const provisioning = "/api/vsphere/v1/provisioning"
	c := newCloud("https://engine.anexia-it.com", func(status int) object {
		return object{"error": object{"code": status, "message": http.StatusText(status)}}
	})
	c.TakeTokenIn("Authorization", "Token ")
	c.handleFixed("GET /api/core/v1/location.json", object{"data": []object{{"identifier": Region}}})
	c.Handle("POST /api/ipam/v1/address/reserve/ip/count.json", func(*account, *http.Request) tokenapi.Reply {
		return ok(object{"data": []object{{"text": fmt.Sprintf("10.2.0.%d", tokenapi.NewID()%250+1)}}})
	})
	c.Handle("POST "+provisioning+"/vm.json/"+Region+"/templates/"+Size, func(a *account, r *http.Request) tokenapi.Reply {
		var launch struct{ Hostname string }
		if json.NewDecoder(r.Body).Decode(&launch) != nil || launch.Hostname == "" { // The client names no media type.
			return c.invalid
		}
		return ok(object{"identifier": a.add(launch.Hostname, nil).id()})
	})
	c.Handle("GET "+provisioning+"/progress.json/{id}", func(_ *account, r *http.Request) tokenapi.Reply {
		return ok(object{"progress": 100, "vm_identifier": r.PathValue("id")})
	})
	c.handleServer("GET /api/vsphere/v1/info.json/{id}/info", func(_ *account, s *server, _ *http.Request) tokenapi.Reply {
		network := []object{{"ips_v4": []string{s.ipv4()}}}
		return ok(object{"identifier": s.id(), "name": s.name, "status": "poweredOn", "network": network})
	})
	c.handleServer("DELETE "+provisioning+"/vm.json/{id}", func(a *account, s *server, _ *http.Request) tokenapi.Reply {
		a.remove(s)
		return ok(object{"identifier": s.id()})
	})
	return c
}
