package fakeopenstack

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"slices"
)

// pageSize is small, so that clients have to follow links.
const pageSize = 2

// maxUserData is the limit on user data once it is in base64.
const maxUserData = 65535

// A Server is what a launch asked for.
type Server struct {
	ID, Name string
	Address  string
	Metadata map[string]string
	UserData []byte
}

// Nova returns the compute service. Clients reach its path / at url, and the catalog has url/v2.1.
func (c *Cloud) Nova(url string) http.Handler {
	current := version("v2.1", url+"/v2.1/")
	current["min_version"], current["version"] = "2.1", "2.1"
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", public(object{"versions": []object{current}}))
	mux.Handle("GET /v2.1", public(object{"version": current}))
	mux.Handle("GET /v2.1/{$}", public(object{"version": current}))
	for pattern, answer := range map[string]operation{
		"GET /v2.1/flavors/detail":       listFlavors,
		"GET /v2.1/flavors/" + FlavorID:  showFlavor,
		"GET /v2.1/os-availability-zone": listZones,
		"POST /v2.1/servers":             (*project).createServer,
		"GET /v2.1/servers/{id}":         (*project).showServer,
		"DELETE /v2.1/servers/{id}":      (*project).deleteServer,
		"GET /v2.1/servers/detail": func(p *project, r *http.Request) (int, object) {
			return p.listServers(r, url)
		},
		"POST /v2.1/servers/{server}/os-volume_attachments":        (*project).attachVolume,
		"DELETE /v2.1/servers/{server}/os-volume_attachments/{id}": onVolume(detachVolume),
	} {
		mux.Handle(pattern, c.authenticated(answer))
	}
	return mux
}

var flavor = object{"id": FlavorID, "name": Flavor, "vcpus": 1, "ram": 2048, "disk": 20, "swap": ""}

func showFlavor(*project, *http.Request) (int, object) {
	return http.StatusOK, object{"flavor": flavor}
}

func listFlavors(*project, *http.Request) (int, object) {
	return http.StatusOK, object{"flavors": []object{flavor}}
}

func listZones(*project, *http.Request) (int, object) {
	zone := object{"zoneName": Zone, "zoneState": object{"available": true}, "hosts": nil}
	return http.StatusOK, object{"availabilityZoneInfo": []object{zone}}
}

type launch struct {
	Name, ImageRef, FlavorRef string
	Zone                      string `json:"availability_zone"`
	ConfigDrive               bool   `json:"config_drive"`
	UserData                  []byte `json:"user_data"`
	MinCount                  int    `json:"min_count"`
	MaxCount                  int    `json:"max_count"`
	Metadata                  map[string]string
	Networks                  []struct{ UUID string }
	Groups                    []struct{ Name string } `json:"security_groups"`
}

func (p *project) createServer(r *http.Request) (int, object) {
	var body struct{ Server launch }
	err := decode(r, &body)
	asked := body.Server
	switch {
	case err != nil:
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	case asked.Name == "", asked.ImageRef != ImageID, asked.FlavorRef != FlavorID:
		return failure(http.StatusBadRequest, "A server needs a name, and an image and a flavor that exist.")
	case asked.Zone != "" && asked.Zone != Zone:
		return failure(http.StatusBadRequest, "The requested availability zone is not available")
	case len(asked.Networks) != 1 || asked.Networks[0].UUID != NetworkID:
		return failure(http.StatusBadRequest, "A server needs the network %s.", NetworkID)
	case base64.StdEncoding.EncodedLen(len(asked.UserData)) > maxUserData:
		return failure(http.StatusBadRequest, "Invalid input for field/attribute user_data.")
	case asked.MaxCount != 0 && asked.MinCount > asked.MaxCount:
		return failure(http.StatusBadRequest, "min_count must be <= max_count")
	}
	for _, wanted := range asked.Groups {
		if !slices.ContainsFunc(p.groups, func(group object) bool { return group["name"] == wanted.Name }) {
			return failure(http.StatusBadRequest, "Unable to find security_group with name or id '%s'", wanted.Name)
		}
	}
	first, count := len(p.servers), max(1, cmp.Or(asked.MaxCount, asked.MinCount))
	for i := range count {
		s := Server{ID: newID(), Name: asked.Name, Address: p.newAddress(), Metadata: asked.Metadata, UserData: asked.UserData}
		if count > 1 {
			s.Name += fmt.Sprint("-", i+1)
		}
		p.servers = append(p.servers, s)
		p.addPort(s.ID, s.Address)
	}
	return http.StatusAccepted, object{"server": object{"id": p.servers[first].ID}}
}

func (p *project) serverIndex(id string) int {
	return slices.IndexFunc(p.servers, func(s Server) bool { return s.ID == id })
}

func (p *project) render(s Server) object {
	address := object{"addr": s.Address, "version": 4}
	return object{
		"id": s.ID, "name": s.Name, "status": "ACTIVE", "tenant_id": p.id, "metadata": s.Metadata,
		"image": object{"id": ImageID}, "flavor": object{"id": FlavorID},
		"addresses": object{Network: []object{address}},
	}
}

func (p *project) showServer(r *http.Request) (int, object) {
	i := p.serverIndex(r.PathValue("id"))
	if i < 0 {
		return failure(http.StatusNotFound, "Instance %s could not be found.", r.PathValue("id"))
	}
	return http.StatusOK, object{"server": p.render(p.servers[i])}
}

func (p *project) deleteServer(r *http.Request) (int, object) {
	id := r.PathValue("id")
	i := p.serverIndex(id)
	if i < 0 {
		return failure(http.StatusNotFound, "Instance %s could not be found.", id)
	}
	p.servers = slices.Delete(p.servers, i, i+1)
	p.deletePorts(id)
	return http.StatusNoContent, nil
}

func (p *project) listServers(r *http.Request, url string) (int, object) {
	query := r.URL.Query()
	name, err := regexp.Compile(query.Get("name"))
	marker := p.serverIndex(query.Get("marker"))
	if err != nil || query.Has("marker") && marker < 0 {
		return failure(http.StatusBadRequest, "The name is no regular expression, or the marker is not found.")
	}
	page := []object{}
	for _, s := range p.servers[marker+1:] {
		if name.MatchString(s.Name) {
			page = append(page, p.render(s))
		}
		if len(page) == pageSize {
			query.Set("marker", s.ID)
			next := object{"rel": "next", "href": url + r.URL.Path + "?" + query.Encode()}
			return http.StatusOK, object{"servers": page, "servers_links": []object{next}}
		}
	}
	return http.StatusOK, object{"servers": page}
}
