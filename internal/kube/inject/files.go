package inject

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
)

const (
	hostsPath = "/etc/hosts"
	// clientDir is where a client finds the agent's bundle, if it names no file of its own.
	clientDir  = "/etc/credbroker-agent"
	maxCAFiles = 32
	// Go reads the CAs in these directories as well as those in SSL_CERT_FILE. So an image's own CAs still count.
	defaultCADirs = "/etc/ssl/certs:/etc/pki/tls/certs"
)

var (
	caVariables = []string{
		"SSL_CERT_FILE", "AWS_CA_BUNDLE", "OS_CACERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
	}
	// systemCADirs hold the system's CAs, or the files that their links lead to.
	systemCADirs = []string{
		"/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust",
		"/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
	}
)

// shareHosts gives the clients the agent's hosts file. That begins with the agent's own, which has the pod's
// hostAliases, or is the one that the clients had mounted.
func (j *injection) shareHosts() {
	var first object
	for i, client := range j.clients {
		own := mountAt(client, hostsPath)
		if i > 0 && !reflect.DeepEqual(own, first) {
			j.warn("its containers have different files at %s, and now share one", hostsPath)
		}
		if first == nil && own != nil {
			first = own
			j.mountInAgent(own, hostsPath)
		}
		mountFile(client, "hosts", hostsPath)
	}
}

// shareCAs has the agent trust what the clients did, and the clients trust the agent too.
func (j *injection) shareCAs() error {
	given := map[string]bool{} // by volume and path in it
	for _, client := range j.clients {
		j.shareSystemCAs(client)
		files := j.caFilesOf(client)
		if len(given)+len(files) > maxCAFiles {
			return fmt.Errorf("it is over the limit of %d files of CAs", maxCAFiles)
		}
		for _, file := range files {
			mount, within := mountOf(client, file)
			id := path.Join(text(mount, "name"), text(mount, "subPath"), text(mount, "subPathExpr"), within)
			switch {
			case mount == nil:
				j.warn("%.128q lies in the image, where the agent cannot read it; "+
					"if it has CAs that are not public, put it in a volume", file)
			case !given[id]:
				given[id] = true
				at := fmt.Sprintf("/trusted/%d", len(given))
				j.mountInAgent(mount, at)
				j.addFlag("extra-ca-file", csvField(path.Join(at, within)))
			}
			mountFile(client, "ca.crt", file)
		}
		j.trustByDefault(client)
	}
	return nil
}

// csvField quotes a value for a flag that takes a list.
func csvField(value string) string {
	if !strings.ContainsAny(value, `,"`) {
		return value
	}
	return `"` + strings.ReplaceAll(value, `"`, `""`) + `"`
}

// caFilesOf returns the files of CAs that a client names, and that the agent's bundle is to cover.
func (j *injection) caFilesOf(client object) (files []string) {
	inVolume := func(file string) bool {
		mount, _ := mountOf(client, file)
		return mount != nil
	}
	for _, flag := range j.Target.CAFlags {
		values := flagValues(commandLine(client), flag)
		for _, value := range values[:min(len(values), maxCAFiles+1)] {
			file := resolve(client, value)
			if file != "" {
				files = append(files, file)
			} else if value != "" {
				j.warn("the pod's spec does not show the whole path in -%s, so that file will lack the agent's CA", flag)
			}
		}
	}
	for _, name := range caVariables {
		file := resolve(client, variable(client, name))
		switch {
		case name == "SSL_CERT_FILE" && !inVolume(file): // trustByDefault keeps it.
		case file != "":
			files = append(files, file)
		case isSet(client, name):
			j.warn("the pod's spec does not show the whole path in %s, so that file will lack the agent's CA", name)
		}
	}
	for _, file := range j.Target.CAFiles {
		if inVolume(file) {
			files = append(files, path.Clean(file))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(files)))
}

func isSet(container object, name string) bool {
	return variable(container, name) != "" || named(container, "env", name)["valueFrom"] != nil
}

// trustByDefault adds the agent's bundle to the CAs that a client takes for the system's. It hides none of the image's.
func (j *injection) trustByDefault(client object) {
	mount, _ := mountOf(client, resolve(client, variable(client, "SSL_CERT_FILE")))
	if mount["name"] == filesVolume {
		return
	}
	mountFile(client, "ca.crt", clientDir+"/ca.crt")
	switch dirs := variable(client, "SSL_CERT_DIR"); {
	case !isSet(client, "SSL_CERT_FILE"):
		setVariable(client, "SSL_CERT_FILE", clientDir+"/ca.crt")
	case !isSet(client, "SSL_CERT_DIR"):
		setVariable(client, "SSL_CERT_DIR", clientDir+":"+defaultCADirs)
	case dirs != "":
		setVariable(client, "SSL_CERT_DIR", clientDir+":"+dirs)
	default:
		j.warn("the pod's spec shows neither SSL_CERT_FILE nor SSL_CERT_DIR; add %s to the second", clientDir)
	}
}

// shareSystemCAs gives the agent the volumes that a client has in place of the system's CAs, at the same paths.
func (j *injection) shareSystemCAs(client object) {
	ownDirs := variable(client, "SSL_CERT_DIR")
	dirs := slices.Concat(systemCADirs, strings.Split(ownDirs, ":"))
	dirs = dirs[:min(len(dirs), maxCAFiles)]
	for _, mount := range children(client, "volumeMounts") {
		at := path.Clean(text(mount, "mountPath"))
		overlaps := func(dir string) bool { return isWithin(at, path.Clean(dir)) || isWithin(path.Clean(dir), at) }
		// A volume at /etc or /usr would hide the agent's own files.
		if strings.Count(at, "/") > 1 && slices.ContainsFunc(dirs, overlaps) && len(j.shared) < maxCAFiles {
			j.mountInAgent(mount, at)
		}
	}
	if ownDirs != "" {
		setVariable(j.agent, "SSL_CERT_DIR", defaultCADirs+":"+ownDirs)
	}
}
