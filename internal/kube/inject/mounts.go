package inject

import (
	"fmt"
	"maps"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

// mountFile mounts one of the agent's files in a client, in place of what was mounted at that very path.
func mountFile(client object, name, at string) {
	if old := mountAt(client, at); old != nil {
		at = text(old, "mountPath")
	}
	mount := object{"name": filesVolume, "subPath": name, "mountPath": at, "readOnly": true}
	put(client, "volumeMounts", "mountPath", mount)
}

// mountInAgent lets the agent read what a client has mounted.
func (j *injection) mountInAgent(mount object, at string) {
	name := text(mount, "name")
	if j.shared[name] == "" {
		j.shared[name] = j.readable(name)
	}
	own := maps.Clone(mount)
	own["name"], own["mountPath"], own["readOnly"] = j.shared[name], at, true
	delete(own, "mountPropagation") // One kind needs a privileged container.
	put(j.agent, "volumeMounts", "mountPath", own)
}

// readable returns the name of a volume with the same files, which any user can read.
// A client that runs as root may have a Secret of mode 0400, and the agent is another user.
func (j *injection) readable(name string) string {
	volume := named(j.spec, "volumes", name)
	hasModes := volume["secret"] != nil || volume["configMap"] != nil || volume["projected"] != nil
	if !hasModes || child(j.spec, "securityContext")["fsGroup"] != nil { // The kubelet lets that group read.
		return name
	}
	twin := runtime.DeepCopyJSON(volume)
	if !openModes(twin) {
		return name
	}
	twin["name"] = fmt.Sprintf("credbroker-trusted-%d", len(j.shared))
	put(j.spec, "volumes", "name", twin)
	return text(twin, "name")
}

// openModes lets others read, wherever a volume gives a mode. It reports whether that changed any.
func openModes(value any) (changed bool) {
	const othersRead = 0o004
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			changed = openModes(item) || changed
		}
	case object:
		for field, item := range value {
			if mode, ok := item.(int64); ok && (field == "mode" || field == "defaultMode") && mode&othersRead == 0 {
				value[field], changed = mode|othersRead, true
			}
			changed = openModes(item) || changed
		}
	}
	return changed
}

func isWithin(inner, outer string) bool {
	rest, found := strings.CutPrefix(inner, outer)
	return found && (rest == "" || rest[0] == '/')
}

// mountOf returns the mount that holds a file, or nil, and the rest of the file's path.
func mountOf(container object, file string) (found object, rest string) {
	longest := 0
	for _, mount := range children(container, "volumeMounts") {
		if at := path.Clean(text(mount, "mountPath")); len(at) > longest && isWithin(file, at) {
			found, rest, longest = mount, file[len(at):], len(at)
		}
	}
	return found, rest
}

// mountsIn returns the container's own mounts that are entries of a directory.
func mountsIn(container object, dir string) (found []object) {
	list, _ := container["volumeMounts"].([]any)
	for _, item := range list {
		mount, _ := item.(object)
		if path.Dir(path.Clean(text(mount, "mountPath"))) == dir && mount["name"] != filesVolume {
			found = append(found, mount)
		}
	}
	return found
}

func mountAt(container object, file string) object {
	if mount, rest := mountOf(container, file); rest == "" {
		return mount
	}
	return nil
}
