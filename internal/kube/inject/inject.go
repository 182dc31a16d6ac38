// Package inject adds the intercepting agent to the pods that call a cloud.
//
// The broker's webhook and 'credctl inject' both call Injector.Pod. Which pods those are is data: see Targets.
// A pod is given as JSON is decoded by Kubernetes' libraries, with int64 for whole numbers.
package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

const (
	agentName = "credbroker-agent"
	// caAnnotation carries the broker's CA, so that the pod's namespace needs no ConfigMap.
	caAnnotation = "credbroker.io/ca"

	// These limits keep what is added in proportion to the pod.
	maxContainers = 64
	maxSources    = 32
	maxCAFiles    = 32
	maxReferences = 8
	maxPath       = 1024
)

// An Injector is safe for concurrent use.
type Injector struct {
	Targets Targets
	Image   string
	// Broker is the HOST:PORT that agents dial. ServerName is the name in its certificate, if that is not HOST.
	Broker, ServerName string
	// CA vouches for the broker, in PEM. If it is empty, the CAs of the image do.
	CA       string
	Audience string
	// Resources are the agent's, as in a container's spec.
	Resources map[string]any
}

// An Outcome says what became of a pod.
type Outcome struct {
	// Target is nil for a pod that is none.
	Target  *Target
	Changed bool
	// Warnings are for the operator. They quote no value of a variable.
	Warnings []string
}

// An injection is the work on one pod.
type injection struct {
	*Injector
	Outcome
	pod, spec, agent object
	// clients are the containers that get the agent's files.
	clients []object
	// place is how many init containers start before the agent.
	place int
	// shared has the pod's volumes that the agent mounts too, each with the name under which it does.
	shared map[string]string
	// trusted are the clients' mounts that hold a file of CAs.
	trusted []object
}

// Pod adds the agent to a pod or a pod template, if that is a target and has none.
// After an error the pod may be half changed, and must not be used.
func (in *Injector) Pod(pod map[string]any) (Outcome, error) {
	j := &injection{Injector: in, pod: pod, spec: child(pod, "spec"), shared: map[string]string{}}
	j.Target = in.Targets.Match(pod)
	if j.Target == nil || HasAgent(pod) {
		return j.Outcome, nil
	}
	if reason := j.reasonToSkip(); reason != "" {
		j.warn("it gets no intercepting agent, and so cannot work on placeholders: %s", reason)
		return j.Outcome, nil
	}
	if err := j.check(); err != nil {
		return j.Outcome, err
	}
	j.chooseClients()
	if err := j.checkCAs(); err != nil {
		return j.Outcome, err
	}
	j.choosePlace()
	j.newAgent()
	j.setPrivileges()
	j.setNetwork()
	j.shareHosts()
	j.shareCAs()
	j.spec["initContainers"] = listOf(slices.Insert(children(j.spec, "initContainers"), j.place, j.agent)...)
	for key, value := range j.Target.AddLabels {
		ensure(ensure(pod, "metadata"), "labels")[key] = value
	}
	j.Changed = true
	return j.Outcome, nil
}

func (j *injection) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(j.Warnings, warning) {
		j.Warnings = append(j.Warnings, warning)
	}
}

func (j *injection) reasonToSkip() string {
	switch {
	case text(child(j.spec, "os"), "name") == "windows",
		text(child(j.spec, "nodeSelector"), "kubernetes.io/os") == "windows":
		return "the agent does not run on Windows"
	case child(child(j.pod, "metadata"), "annotations")["kubernetes.io/config.mirror"] != nil:
		return "a static pod can have no token"
	case slices.ContainsFunc(allContainers(j.spec), func(c object) bool { return text(c, "name") == agentName }):
		return "it has an agent for a preset; remove that, or the namespace's label credbroker.io/inject"
	}
	return ""
}

// check refuses a pod that cannot be changed without loss, or within the limits.
func (j *injection) check() error {
	containers := allContainers(j.spec)
	err := cmp.Or(
		checkLists(j.spec, "initContainers", "containers", "volumes"),
		checkObjects(j.spec, "securityContext"),
		checkLists(child(j.spec, "securityContext"), "sysctls"),
		checkObjects(child(j.pod, "metadata"), "annotations"),
	)
	switch {
	case err != nil:
		return err
	case j.Image == "":
		return errors.New("the broker does not know the agent's image; start it with --webhook-image")
	case len(children(j.spec, "containers")) == 0:
		return errors.New("it has no containers; check the indentation")
	case len(containers) > maxContainers:
		return fmt.Errorf("it is over the limit of %d containers", maxContainers)
	}
	for _, c := range containers {
		if err := checkLists(c, "env", "envFrom", "volumeMounts"); err != nil {
			return fmt.Errorf("in the container %.64q, %w", text(c, "name"), err)
		}
		if len(children(c, "envFrom")) > maxSources {
			return fmt.Errorf("the container %.64q is over the limit of %d sources in envFrom", text(c, "name"), maxSources)
		}
	}
	for _, name := range []string{identityVolume, filesVolume, stateVolume, authorityVolume} {
		if named(j.spec, "volumes", name) != nil {
			return fmt.Errorf("it has a volume named %s, which the agent needs; rename or remove that", name)
		}
	}
	return nil
}

// chooseClients falls back on all containers, so that a platform's next release may rename one.
func (j *injection) chooseClients() {
	j.clients = slices.DeleteFunc(allContainers(j.spec), func(c object) bool {
		return !slices.Contains(j.Target.Containers, text(c, "name"))
	})
	if len(j.clients) == 0 {
		j.clients = allContainers(j.spec)
	}
}

// choosePlace starts the agent first, unless an init container fills a volume that it reads.
// The containers before it cannot be clients, since their files would not exist yet.
func (j *injection) choosePlace() {
	toFill, filled := j.emptyVolumesToRead(), map[string]bool{}
	inits := children(j.spec, "initContainers")
	agentNeeded := false
	for i, c := range inits {
		agentNeeded = agentNeeded || slices.Contains(j.Target.Containers, text(c, "name"))
		for _, mount := range children(c, "volumeMounts") {
			name := text(mount, "name")
			// From the first container that the target names, only a volume that is still empty holds the agent back.
			if !toFill[name] || mount["readOnly"] == true || agentNeeded && filled[name] {
				continue
			}
			j.place, filled[name] = i+1, true
		}
	}
	for _, early := range inits[:j.place] {
		name := text(early, "name")
		if i := slices.IndexFunc(j.clients, func(c object) bool { return text(c, "name") == name }); i >= 0 {
			j.clients = slices.Delete(j.clients, i, i+1)
			j.warn("the init container %.64q starts before the agent, which waits for a volume to be filled, "+
				"and so cannot work on placeholders", name)
		}
	}
}

// emptyVolumesToRead returns the names of the volumes that start empty, and hold a client's hosts file or CAs.
func (j *injection) emptyVolumesToRead() map[string]bool {
	read := map[string]bool{}
	for _, client := range j.clients {
		for _, mount := range j.mountsToShare(client) {
			read[text(mount, "name")] = true
		}
	}
	empty := map[string]bool{}
	for _, volume := range children(j.spec, "volumes") {
		_, startsEmpty := volume["emptyDir"]
		empty[text(volume, "name")] = startsEmpty && read[text(volume, "name")]
	}
	return empty
}
