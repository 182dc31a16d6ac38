// Package fakedigitalocean is a stand-in for the DigitalOcean API, with the calls of a Machine's life.
// Each team opens to one token.
package fakedigitalocean

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/testing/tokenapi"
)

// These are where the API is, and all that its catalog has.
const (
	Host   = "api.digitalocean.com"
	URL    = "https://" + Host + "/v2"
	Region = "fra1"
	Size   = "s-2vcpu-2gb"
	Image  = "ubuntu-24-04-x64"
)

const (
	maxUserData = 64 << 10
	// maxNames is how many Droplets one call can make.
	maxNames = 10
)

type object = map[string]any

// A Droplet is what a launch made.
type Droplet struct {
	ID       int64
	Name     string
	Tags     []string
	UserData string
}

type team struct {
	droplets []Droplet
	// sshKeys has the fingerprints.
	sshKeys []string
}

// A Cloud is an http.Handler. SetToken makes a team.
type Cloud struct{ *tokenapi.API[team] }

var (
	unauthorized = failure(http.StatusUnauthorized, "Unauthorized", "Unable to authenticate you")
	notFound     = failure(http.StatusNotFound, "not_found", "The resource you were accessing could not be found.")
	badJSON      = failure(http.StatusBadRequest, "bad_request", "Your request body was malformed.")
)

// New returns a Cloud with no team.
func New() Cloud {
	api := tokenapi.New[team]("X-Request-Id", unauthorized, notFound)
	api.Handle("GET /v2/regions", catalog("regions", object{"slug": Region, "available": true}))
	api.Handle("GET /v2/sizes", catalog("sizes", object{"slug": Size, "available": true, "regions": []string{Region}}))
	api.Handle("POST /v2/account/keys", (*team).createSSHKey)
	api.Handle("GET /v2/account/keys/{fingerprint}", (*team).getSSHKey)
	api.Handle("DELETE /v2/account/keys/{fingerprint}", (*team).deleteSSHKey)
	api.Handle("GET /v2/droplets", (*team).listDroplets)
	api.Handle("POST /v2/droplets", (*team).createDroplet)
	api.Handle("POST /v2/droplets/autoscale", (*team).createPool)
	api.Handle("GET /v2/droplets/{id}", (*team).getDroplet)
	api.Handle("DELETE /v2/droplets/{id}", (*team).deleteDroplet)
	return Cloud{api}
}

// Droplets returns those of a team.
func (c Cloud) Droplets(name string) (droplets []Droplet) {
	c.Read(name, func(t *team) { droplets = slices.Clone(t.droplets) })
	return droplets
}

func reply(status int, body any) tokenapi.Reply { return tokenapi.Reply{Status: status, Body: body} }

func failure(status int, id, message string) tokenapi.Reply {
	return reply(status, object{"id": id, "message": message})
}

func invalid(field string) tokenapi.Reply {
	return failure(http.StatusUnprocessableEntity, "unprocessable_entity", "You specified an invalid "+field+".")
}

func list(kind string, items []object) tokenapi.Reply {
	return reply(http.StatusOK, object{kind: items, "links": object{}, "meta": object{"total": len(items)}})
}

func catalog(kind string, item object) func(*team, *http.Request) tokenapi.Reply {
	return func(*team, *http.Request) tokenapi.Reply { return list(kind, []object{item}) }
}

// createSSHKey makes a fingerprint up, since clients use the one in the reply.
func (t *team) createSSHKey(r *http.Request) tokenapi.Reply {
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
	fingerprint := strings.ReplaceAll(fmt.Sprintf("% x", rand.Text()[:16]), " ", ":")
	t.sshKeys = append(t.sshKeys, fingerprint)
	created := object{"id": tokenapi.NewID(), "name": key.Name, "fingerprint": fingerprint, "public_key": key.PublicKey}
	return reply(http.StatusCreated, object{"ssh_key": created})
}

func (t *team) getSSHKey(r *http.Request) tokenapi.Reply {
	fingerprint := r.PathValue("fingerprint")
	if !slices.Contains(t.sshKeys, fingerprint) {
		return notFound
	}
	return reply(http.StatusOK, object{"ssh_key": object{"fingerprint": fingerprint}})
}

func (t *team) deleteSSHKey(r *http.Request) tokenapi.Reply {
	i := slices.Index(t.sshKeys, r.PathValue("fingerprint"))
	if i < 0 {
		return notFound
	}
	t.sshKeys = slices.Delete(t.sshKeys, i, i+1)
	return reply(http.StatusNoContent, nil)
}

func (d Droplet) render() object {
	address := object{"type": "public", "ip_address": fmt.Sprintf("203.0.113.%d", d.ID%250+1)}
	networks := object{"v4": []object{address}, "v6": []object{}}
	return object{"id": d.ID, "name": d.Name, "status": "active", "tags": d.Tags, "networks": networks}
}

func (t *team) listDroplets(*http.Request) tokenapi.Reply {
	found := []object{}
	for _, droplet := range t.droplets {
		found = append(found, droplet.render())
	}
	return list("droplets", found)
}

// A template has the fields that a Droplet's launch and an autoscale pool share.
type template struct {
	Region   string   `json:"region"`
	Size     string   `json:"size"`
	Image    string   `json:"image"`
	SSHKeys  []string `json:"ssh_keys"`
	UserData string   `json:"user_data"`
	Tags     []string `json:"tags"`
}

// invalidField returns "" if all are valid.
func (t *team) invalidField(asked template) string {
	switch {
	case asked.Region != Region:
		return "region"
	case asked.Size != Size:
		return "size"
	case asked.Image != Image:
		return "image"
	case slices.ContainsFunc(asked.SSHKeys, func(key string) bool { return !slices.Contains(t.sshKeys, key) }):
		return "key"
	case len(asked.UserData) > maxUserData:
		return "user_data"
	}
	return ""
}

func (t *team) createDroplet(r *http.Request) tokenapi.Reply {
	var launch struct {
		template
		Name  string   `json:"name"`
		Names []string `json:"names"`
	}
	switch {
	case !tokenapi.Decode(r, &launch):
		return badJSON
	case (launch.Name == "") == (len(launch.Names) == 0), len(launch.Names) > maxNames:
		return invalid("name")
	case t.invalidField(launch.template) != "":
		return invalid(t.invalidField(launch.template))
	case launch.Name != "":
		return reply(http.StatusAccepted, object{"droplet": t.addDroplet(launch.Name, launch.template), "links": object{}})
	}
	var droplets []object
	for _, name := range launch.Names {
		droplets = append(droplets, t.addDroplet(name, launch.template))
	}
	return reply(http.StatusAccepted, object{"droplets": droplets, "links": object{}})
}

func (t *team) addDroplet(name string, from template) object {
	droplet := Droplet{ID: tokenapi.NewID(), Name: name, Tags: from.Tags, UserData: from.UserData}
	t.droplets = append(t.droplets, droplet)
	return droplet.render()
}

// createPool takes a pool of a fixed size, and makes its Droplets at once.
func (t *team) createPool(r *http.Request) tokenapi.Reply {
	var pool struct {
		Name   string `json:"name"`
		Config struct {
			Size int `json:"target_number_instances"`
		} `json:"config"`
		Template template `json:"droplet_template"`
	}
	switch {
	case !tokenapi.Decode(r, &pool):
		return badJSON
	case pool.Name == "":
		return invalid("name")
	case pool.Config.Size < 1:
		return invalid("config")
	case t.invalidField(pool.Template) != "":
		return invalid(t.invalidField(pool.Template))
	}
	for i := range pool.Config.Size {
		t.addDroplet(fmt.Sprint(pool.Name, "-", i+1), pool.Template)
	}
	return reply(http.StatusAccepted, object{"autoscale_pool": object{"id": rand.Text(), "name": pool.Name}})
}

func (t *team) indexOfDroplet(r *http.Request) int {
	return slices.IndexFunc(t.droplets, func(d Droplet) bool { return fmt.Sprint(d.ID) == r.PathValue("id") })
}

func (t *team) getDroplet(r *http.Request) tokenapi.Reply {
	i := t.indexOfDroplet(r)
	if i < 0 {
		return notFound
	}
	return reply(http.StatusOK, object{"droplet": t.droplets[i].render()})
}

func (t *team) deleteDroplet(r *http.Request) tokenapi.Reply {
	i := t.indexOfDroplet(r)
	if i < 0 {
		return notFound
	}
	t.droplets = slices.Delete(t.droplets, i, i+1)
	return reply(http.StatusNoContent, nil)
}
