package inject

import (
	"cmp"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"
)

const (
	hostsPath = "/etc/hosts"
	// clientDir is where a client finds the agent's bundle, if it names no file of its own.
	clientDir = "/etc/credbroker-agent"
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

// checkCAs refuses clients that have too many files and volumes of CAs.
func (j *injection) checkCAs() error {
	count := 0
	for _, client := range j.clients {
		count += len(systemCAMounts(client)) + len(j.caFilesOf(client))
		for _, dir := range caDirsOf(client) {
			count += 1 + len(mountsIn(client, dir))
		}
		if count > maxCAFiles {
			return fmt.Errorf("it is over the limit of %d files and volumes of CAs", maxCAFiles)
		}
	}
	return nil
}

// shareCAs has the agent trust what the clients did, and the clients trust the agent too.
func (j *injection) shareCAs() {
	for _, client := range j.clients {
		for _, mount := range systemCAMounts(client) {
			j.mountInAgent(mount, path.Clean(text(mount, "mountPath")))
		}
		for _, dir := range caDirsOf(client) {
			j.trustDirInAgent(client, dir)
		}
		for _, file := range j.caFilesOf(client) {
			j.trustInAgent(client, file)
			mountFile(client, "ca.crt", file)
		}
		j.trustByDefault(client)
	}
}

// mountsToShare returns the mounts of a client that shareHosts and shareCAs give to the agent. Some may be nil.
func (j *injection) mountsToShare(client object) []object {
	mounts := append(systemCAMounts(client), mountAt(client, hostsPath))
	for _, name := range slices.Concat(j.caFilesOf(client), caDirsOf(client)) {
		holder, _ := mountOf(client, name)
		mounts = append(append(mounts, holder), mountsIn(client, name)...)
	}
	return mounts
}

// trustInAgent has the agent read a client's file of CAs.
func (j *injection) trustInAgent(client object, file string) {
	at := j.showToAgent(client, file)
	if at == "" {
		j.warn("%.128q lies in the image, where the agent cannot read it; "+
			"if it has CAs that are not public, put it in a volume", file)
		return
	}
	j.addFlag("extra-ca-file", csvField(at))
}

// trustDirInAgent has the agent read what volumes put in a client's directory of CAs.
func (j *injection) trustDirInAgent(client object, dir string) {
	dirs := cmp.Or(variable(j.agent, "SSL_CERT_DIR"), defaultCADirs)
	if whole := j.showToAgent(client, dir); whole != "" {
		dirs += ":" + whole
	}
	if files := mountsIn(client, dir); len(files) > 0 {
		at := fmt.Sprintf("/trusted/files-%d", len(children(j.agent, "volumeMounts")))
		for _, mount := range files {
			j.mountInAgent(mount, path.Join(at, path.Base(text(mount, "mountPath"))))
		}
		dirs += ":" + at
	}
	setVariable(j.agent, "SSL_CERT_DIR", dirs)
}

// showToAgent mounts the volume that holds a client's path, and returns that path as the agent sees it.
// It returns "" if the path lies in the image.
func (j *injection) showToAgent(client object, name string) string {
	mount, within := mountOf(client, name)
	if mount == nil {
		return ""
	}
	place := slices.IndexFunc(j.trusted, func(other object) bool { return reflect.DeepEqual(other, mount) })
	if place < 0 {
		place = len(j.trusted)
		j.trusted = append(j.trusted, mount)
	}
	at := fmt.Sprintf("/trusted/%d", place+1)
	j.mountInAgent(mount, at)
	return path.Join(at, within)
}

// caDirsOf returns the directories in a client's SSL_CERT_DIR, apart from the system's.
func caDirsOf(client object) (dirs []string) {
	for value := range strings.SplitSeq(variable(client, "SSL_CERT_DIR"), ":") {
		dir := resolve(client, value)
		if dir != "" && !slices.Contains(strings.Split(defaultCADirs, ":"), dir) && len(dirs) <= maxCAFiles {
			dirs = append(dirs, dir)
		}
	}
	return dirs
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
	// A variable in env would hide one of the same name in envFrom.
	hasSources := len(children(client, "envFrom")) > 0
	mayHaveFile := isSet(client, "SSL_CERT_FILE") || hasSources
	switch dirs := variable(client, "SSL_CERT_DIR"); {
	case !mayHaveFile:
		setVariable(client, "SSL_CERT_FILE", clientDir+"/ca.crt")
		if dirs != "" { // Now only these lead to the image's bundle.
			setVariable(client, "SSL_CERT_DIR", dirs+":"+defaultCADirs)
		}
	case dirs != "":
		setVariable(client, "SSL_CERT_DIR", clientDir+":"+dirs)
	case isSet(client, "SSL_CERT_DIR"):
		j.warn("the pod's spec shows neither SSL_CERT_FILE nor SSL_CERT_DIR; add %s to the second", clientDir)
	case hasSources: // If no source has the variable, the reference stays as it is, and names no directory.
		setVariable(client, "SSL_CERT_DIR", clientDir+":"+defaultCADirs+":$(SSL_CERT_DIR)")
	default:
		setVariable(client, "SSL_CERT_DIR", clientDir+":"+defaultCADirs)
	}
}

// systemCAMounts returns the volumes that a client has in place of the system's CAs.
func systemCAMounts(client object) []object {
	return slices.DeleteFunc(children(client, "volumeMounts"), func(mount object) bool {
		at := path.Clean(text(mount, "mountPath"))
		overlaps := func(dir string) bool { return isWithin(at, dir) || isWithin(dir, at) }
		// A volume at /etc or /usr would hide the agent's own files.
		return strings.Count(at, "/") < 2 || !slices.ContainsFunc(systemCADirs, overlaps)
	})
}
