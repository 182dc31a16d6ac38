package inject

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
)

const (
	identityVolume  = "credbroker-identity"
	filesVolume     = "credbroker-intercept"
	stateVolume     = "credbroker-state"
	authorityVolume = "credbroker-authority"

	identityDir  = "/identity"
	filesDir     = "/intercept"
	stateDir     = "/state"
	authorityDir = "/authority"

	// agentUser is not 65532 or 65534, which many images run as without the pod's saying so.
	agentUser = 64911
	// lowPorts lets any user of the pod listen on port 443. Every Pod Security level allows it.
	lowPorts = "net.ipv4.ip_unprivileged_port_start"
)

// newAgent makes the container, and adds its volumes to the pod.
func (j *injection) newAgent() {
	j.agent = object{"name": agentName, "image": j.Image, "restartPolicy": "Always", "command": listOf(agentName)}
	j.addFlag("intercept", filesDir)
	j.addFlag("state-dir", stateDir)
	j.addFlag("addr", j.Broker)
	j.addFlag("token-file", identityDir+"/token")
	if j.ServerName != "" {
		j.addFlag("server-name", j.ServerName)
	}

	token := object{"audience": j.Audience, "path": "token", "expirationSeconds": int64(600)}
	identity := listOf(object{"serviceAccountToken": token})
	if j.CA != "" {
		ensure(ensure(j.pod, "metadata"), "annotations")[caAnnotation] = j.CA
		file := object{"path": "ca.crt", "fieldRef": object{"fieldPath": "metadata.annotations['" + caAnnotation + "']"}}
		identity = append(identity, object{"downwardAPI": object{"items": listOf(file)}})
		j.addFlag("ca-file", identityDir+"/ca.crt")
	}
	j.addVolume(identityVolume, identityDir, "projected", object{"sources": identity})
	// A volume in memory keeps the CA's key off the disk, and does not stop an autoscaler from emptying the node.
	j.addVolume(filesVolume, filesDir, "emptyDir", object{"medium": "Memory"})
	j.addVolume(stateVolume, stateDir, "emptyDir", object{"medium": "Memory"})
	if name := j.Target.AuthoritySecret; name != "" {
		j.addVolume(authorityVolume, authorityDir, "secret", object{"secretName": name, "optional": true})
		j.addFlag("authority-dir", authorityDir)
	}

	if j.spec["resources"] != nil { // The agent's own could exceed what the pod has for all its containers.
		j.addFlag("memory-limit", "128Mi")
	} else if len(j.Resources) > 0 {
		j.agent["resources"] = runtime.DeepCopyJSON(j.Resources)
	}
}

func (j *injection) addFlag(name, value string) {
	args, _ := j.agent["args"].([]any)
	// The kubelet would replace $(NAME) with a variable.
	var flag any = "--" + name + "=" + strings.ReplaceAll(value, "$", "$$")
	if !slices.Contains(args, flag) {
		j.agent["args"] = append(args, flag)
	}
}

// addVolume adds a volume to the pod, and mounts it in the agent.
func (j *injection) addVolume(name, mountPath, kind string, source object) {
	put(j.spec, "volumes", "name", object{"name": name, kind: source})
	mount := object{"name": name, "mountPath": mountPath}
	if kind != "emptyDir" {
		mount["readOnly"] = true
	}
	put(j.agent, "volumeMounts", "mountPath", mount)
}

// setPrivileges lets the agent listen on port 443, and keeps the other containers from its token.
func (j *injection) setPrivileges() {
	user := int64(agentUser)
	for slices.ContainsFunc(allContainers(j.spec), func(c object) bool { return j.security(c, "runAsUser") == user }) {
		user++
	}
	capabilities := object{"drop": listOf("ALL")}
	if j.onHostNetwork() {
		// Such a pod may set no network sysctl, and Kubernetes gives a capability only to root.
		// The one Pod Security level that allows the host's network allows root too.
		user = 0
		capabilities["add"] = listOf("NET_BIND_SERVICE")
	} else {
		j.allowLowPorts()
	}
	j.agent["securityContext"] = object{
		"runAsUser": user, "runAsGroup": user, "runAsNonRoot": user != 0,
		"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
		"capabilities": capabilities, "seccompProfile": object{"type": "RuntimeDefault"},
	}
	if j.spec["shareProcessNamespace"] == true && slices.ContainsFunc(allContainers(j.spec), j.mayBeRoot) {
		j.spec["shareProcessNamespace"] = false
		j.warn("shareProcessNamespace is switched off, since a container that may run as root could read the agent's token")
	}
}

func (j *injection) allowLowPorts() {
	security := ensure(j.spec, "securityContext")
	for _, sysctl := range children(security, "sysctls") {
		if strings.ReplaceAll(text(sysctl, "name"), "/", ".") == lowPorts {
			sysctl["value"] = "0"
			return
		}
	}
	put(security, "sysctls", "name", object{"name": lowPorts, "value": "0"})
}

// security returns a field of a container's securityContext, or else of the pod's.
func (j *injection) security(container object, field string) any {
	if own := child(container, "securityContext")[field]; own != nil {
		return own
	}
	return child(j.spec, "securityContext")[field]
}

func (j *injection) mayBeRoot(container object) bool {
	if user, isSet := j.security(container, "runAsUser").(int64); isSet {
		return user == 0
	}
	return j.security(container, "runAsNonRoot") != true
}
