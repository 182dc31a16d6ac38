package exposure

import (
	"cmp"
	"fmt"
	"time"
)

// containerLists pairs each list of containers in a pod's spec with that in its status.
var containerLists = []struct{ spec, status string }{
	{"containers", "containerStatuses"},
	{"initContainers", "initContainerStatuses"},
	{"ephemeralContainers", "ephemeralContainerStatuses"},
}

// An input is a Secret or a ConfigMap that a container is given. keys is nil if it gets them all.
type input struct {
	kind, name string
	keys       []string
}

// judgePod reports each running container that was given a root before a placeholder replaced it.
func (v *visit) judgePod() {
	pod := v.object.Object
	isStale := false
	for _, list := range containerLists {
		for i, container := range listAt(pod, "spec", list.spec) {
			started, isRunning := startOf(pod, list.status, textAt(container, "name"))
			if !isRunning {
				continue
			}
			reported := map[*root]bool{}
			for _, in := range inputsOf(pod, container) {
				h, isHolder := v.swaps.holders[holderName{v.cluster, in.kind, v.object.GetNamespace() + "/" + in.name}]
				if !isHolder {
					continue
				}
				r, isHeld := v.swaps.heldBy(started, h, in.keys)
				if !isHeld || reported[r] {
					continue
				}
				reported[r], isStale = true, true
				v.Found(Finding{
					What: StalePod, Place: v.place(fmt.Sprintf("spec.%s[%d]", list.spec, i)), Root: v.nameOf(r),
					Via: in.kind + " " + v.safe(in.name), Started: started.UTC().Format(time.RFC3339),
				})
			}
		}
	}
	if isStale {
		v.summary.StalePods++
	}
}

// startOf returns when a container started, and whether it runs.
func startOf(pod any, statuses, name string) (_ time.Time, isRunning bool) {
	phase := textAt(pod, "status", "phase")
	if phase == "Succeeded" || phase == "Failed" {
		return time.Time{}, false
	}
	podStart := cmp.Or(timeAt(pod, "status", "startTime"), timeAt(pod, "metadata", "creationTimestamp"))
	for _, status := range listAt(pod, "status", statuses) {
		if textAt(status, "name") == name {
			return cmp.Or(timeAt(status, "state", "running", "startedAt"), podStart), at(status, "state", "running") != nil
		}
	}
	// With no word from the kubelet, a running pod's containers are taken to be as old as the pod.
	return podStart, statuses == containerLists[0].status && (phase == "Running" || phase == "Unknown")
}

func inputsOf(pod, container any) (inputs []input) {
	add := func(k kind, name string, keys []string) {
		if name != "" {
			inputs = append(inputs, input{k.name, name, keys})
		}
	}
	for _, source := range []struct {
		kind
		field string
	}{{secrets, "secret"}, {configMaps, "configMap"}} {
		for _, variable := range listAt(container, "env") {
			reference := at(variable, "valueFrom", source.field+"KeyRef")
			add(source.kind, textAt(reference, "name"), []string{textAt(reference, "key")})
		}
		for _, variables := range listAt(container, "envFrom") {
			add(source.kind, textAt(variables, source.field+"Ref", "name"), nil)
		}
		for _, volume := range mountedVolumes(pod, container) {
			files := at(volume, source.field)
			var keys []string
			for _, item := range listAt(files, "items") {
				keys = append(keys, textAt(item, "key"))
			}
			add(source.kind, cmp.Or(textAt(files, "secretName"), textAt(files, "name")), keys)
		}
	}
	return inputs
}

// mountedVolumes returns the volumes that a container mounts, and the sources of those that are projected.
func mountedVolumes(pod, container any) (volumes []any) {
	isMounted := map[string]bool{}
	for _, mount := range listAt(container, "volumeMounts") {
		isMounted[textAt(mount, "name")] = true
	}
	for _, volume := range listAt(pod, "spec", "volumes") {
		if isMounted[textAt(volume, "name")] {
			volumes = append(volumes, volume)
			volumes = append(volumes, listAt(volume, "projected", "sources")...)
		}
	}
	return volumes
}
