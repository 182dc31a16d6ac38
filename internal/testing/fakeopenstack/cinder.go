package fakeopenstack

import (
	"net/http"
	"slices"
)

// volumeDevice is where each volume is attached.
const volumeDevice = "/dev/vdb"

// A Volume has its size in GiB.
type Volume struct {
	ID, Name string
	Size     int
	// Server is the id of the one that it is attached to, if any.
	Server string
}

// Cinder returns the block storage service. Clients reach its path / at url, and the catalog has url/v3/PROJECT_ID.
func (c *Cloud) Cinder(url string) http.Handler {
	current := version("v3.0", url+"/v3/")
	current["min_version"], current["version"] = "3.0", "3.70"
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", public(object{"versions": []object{current}}))
	mux.Handle("GET /v3/{$}", public(object{"versions": []object{current}}))
	for pattern, answer := range map[string]operation{
		"GET /v3/{project}/volumes/detail":       (*project).listVolumes,
		"POST /v3/{project}/volumes":             (*project).createVolume,
		"GET /v3/{project}/volumes/{id}":         onVolume(showVolume),
		"DELETE /v3/{project}/volumes/{id}":      onVolume(deleteVolume),
		"POST /v3/{project}/volumes/{id}/action": onVolume(extendVolume),
	} {
		mux.Handle(pattern, c.authenticated(func(p *project, r *http.Request) (int, object) {
			if r.PathValue("project") != p.id {
				return failure(http.StatusBadRequest, "Malformed request url")
			}
			return answer(p, r)
		}))
	}
	return mux
}

// Volumes returns those of the project with a name.
func (c *Cloud) Volumes(projectName string) (all []Volume) {
	c.read(projectName, func(p *project) {
		for _, v := range p.volumes {
			all = append(all, *v)
		}
	})
	return all
}

func (v *Volume) render() object {
	status, attachments := "available", []object{}
	if v.Server != "" {
		status, attachments = "in-use", []object{{"volume_id": v.ID, "server_id": v.Server, "device": volumeDevice}}
	}
	return object{
		"id": v.ID, "name": v.Name, "size": v.Size, "availability_zone": Zone,
		"status": status, "attachments": attachments,
	}
}

func (p *project) listVolumes(r *http.Request) (int, object) {
	var all []object
	for _, v := range p.volumes {
		all = append(all, v.render())
	}
	return list(r, "volumes", all, "name")
}

func (p *project) createVolume(r *http.Request) (int, object) {
	var body struct {
		Volume struct {
			Name, Description string
			Size              int
			Metadata          map[string]string
		}
	}
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	if body.Volume.Size < 1 {
		return failure(http.StatusBadRequest, "A volume needs a size of 1 or more.")
	}
	v := &Volume{ID: newID(), Name: body.Volume.Name, Size: body.Volume.Size}
	p.volumes = append(p.volumes, v)
	return http.StatusAccepted, object{"volume": v.render()}
}

// volume returns nil if there is none.
func (p *project) volume(id string) *Volume {
	i := slices.IndexFunc(p.volumes, func(v *Volume) bool { return v.ID == id })
	if i < 0 {
		return nil
	}
	return p.volumes[i]
}

// onVolume answers a call whose path has the id of one of the project's volumes.
func onVolume(answer func(p *project, v *Volume, r *http.Request) (int, object)) operation {
	return func(p *project, r *http.Request) (int, object) {
		v := p.volume(r.PathValue("id"))
		if v == nil {
			return failure(http.StatusNotFound, "Volume %s could not be found.", r.PathValue("id"))
		}
		return answer(p, v, r)
	}
}

func showVolume(_ *project, v *Volume, _ *http.Request) (int, object) {
	return http.StatusOK, object{"volume": v.render()}
}

func deleteVolume(p *project, v *Volume, _ *http.Request) (int, object) {
	if v.Server != "" {
		return failure(http.StatusBadRequest, "Invalid volume: it must not be attached.")
	}
	p.volumes = slices.DeleteFunc(p.volumes, func(other *Volume) bool { return other == v })
	return http.StatusAccepted, nil
}

func extendVolume(_ *project, v *Volume, r *http.Request) (int, object) {
	var body struct {
		Extend struct {
			Size int `json:"new_size"`
		} `json:"os-extend"`
	}
	if err := decode(r, &body); err != nil {
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	}
	if body.Extend.Size <= v.Size {
		return failure(http.StatusBadRequest, "New size for extend must be greater than current size.")
	}
	v.Size = body.Extend.Size
	return http.StatusAccepted, nil
}

// attachVolume is a call to Nova.
func (p *project) attachVolume(r *http.Request) (int, object) {
	var body struct{ VolumeAttachment struct{ VolumeID string } }
	err := decode(r, &body)
	server, v := r.PathValue("server"), p.volume(body.VolumeAttachment.VolumeID)
	switch {
	case err != nil:
		return failure(http.StatusBadRequest, "Invalid input: %v", err)
	case v == nil, p.serverIndex(server) < 0:
		return failure(http.StatusNotFound, "The volume or the instance could not be found.")
	case v.Server != "":
		return failure(http.StatusBadRequest, "Invalid volume: volume %s is already attached.", v.ID)
	}
	v.Server = server
	attachment := object{"id": v.ID, "volumeId": v.ID, "serverId": server, "device": volumeDevice}
	return http.StatusOK, object{"volumeAttachment": attachment}
}

// detachVolume is a call to Nova.
func detachVolume(_ *project, v *Volume, r *http.Request) (int, object) {
	if v.Server != r.PathValue("server") {
		return failure(http.StatusNotFound, "Instance %s is not attached to volume %s", r.PathValue("server"), v.ID)
	}
	v.Server = ""
	return http.StatusAccepted, nil
}
