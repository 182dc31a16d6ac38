//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/match"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/moby/profiles/seccomp"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// A nodeImage is an unpacked image.
type nodeImage struct {
	dir    string
	config v1.Config
}

// A nodeContainer has started. Its process is runc, which passes on signals, output and the exit status.
type nodeContainer struct {
	*process
	id    string
	pod   *nodePod
	spec  kubeletContainer
	ended chan struct{}
}

// loadImage unpacks this machine's platform of an OCI archive, under the name that containerd would give it.
func (k *kubeletRig) loadImage(archive string) {
	k.t.Helper()
	k.serial++
	dir := k.Path(fmt.Sprint("node/image-", k.serial))
	k.makeDir(dir+"/root", 0o755)
	k.run("tar", "-xf", archive, "-C", dir)
	index, err := layout.ImageIndexFromPath(dir)
	k.Must(err)
	listed, err := index.IndexManifest()
	k.Must(err)
	platforms, err := index.ImageIndex(listed.Manifests[0].Digest)
	k.Must(err)
	images, err := partial.FindImages(platforms, match.Platforms(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if len(images) != 1 {
		k.t.Fatalf("%s has %d images for this machine: %v", archive, len(images), err)
	}
	config, err := images[0].ConfigFile()
	k.Must(err)

	files := mutate.Extract(images[0])
	defer files.Close()
	unpack := k.command("tar", "-xpf", "-", "--numeric-owner", "-C", dir+"/root")
	unpack.Stdin = files
	k.Must(k.launch(unpack).wait())
	k.images[listed.Manifests[0].Annotations["io.containerd.image.name"]] = nodeImage{dir + "/root", config.Config}
}

func (k *kubeletRig) runc(args ...string) []string {
	return append([]string{"runc", "--root", k.Path("node/runc"), "--rootless=true"}, args...)
}

// start runs a container of the pod, on a new copy of its image.
func (p *nodePod) start(spec kubeletContainer) *nodeContainer {
	k := p.k
	k.t.Helper()
	image, found := k.images[spec.Image]
	if !found {
		k.t.Fatalf("the node has no image %s", spec.Image)
	}
	k.serial++
	c := &nodeContainer{id: fmt.Sprint(spec.Name, "-", k.serial), pod: p, spec: spec, ended: make(chan struct{})}
	bundle := filepath.Join(p.dir, c.id)
	for _, name := range []string{"rootfs", "upper", "work"} {
		k.makeDir(filepath.Join(bundle, name), 0o755)
	}
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%[2]s/upper,workdir=%[2]s/work", image.dir, bundle)
	k.Must(unix.Mount("overlay", bundle+"/rootfs", "overlay", 0, layers))
	config, err := json.Marshal(p.runtimeSpec(spec, image.config))
	k.Must(err)
	k.makeFile(bundle+"/config.json", string(config), 0o600)

	c.process = k.start(k.runc("run", "--bundle", bundle, c.id)...)
	go func() {
		_ = c.wait() // Whoever wants the status asks again.
		close(c.ended)
	}()
	k.t.Cleanup(c.kill)
	k.logs = append(k.logs, c.out)
	p.containers[spec.Name] = c
	return c
}

func (c *nodeContainer) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

// kill returns once the container has ended. It tries again while runc is still making the container.
func (c *nodeContainer) kill() {
	c.pod.k.eventually(c.id+" to end", func() bool {
		if !c.hasEnded() {
			_, _ = c.pod.k.try(c.pod.k.runc("kill", c.id, "KILL")...)
		}
		return c.hasEnded()
	})
}

// procDir returns the directory of the container's first process. Under its root/ are the container's files.
func (c *nodeContainer) procDir() string {
	var state specs.State
	c.pod.k.Must(json.Unmarshal([]byte(c.pod.k.run(c.pod.k.runc("state", c.id)...)), &state))
	return fmt.Sprint("/proc/", state.Pid)
}

var systemMounts = []specs.Mount{
	{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
	{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755"}},
	{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance"}},
	{Destination: "/sys", Type: "sysfs", Source: "sysfs", Options: []string{"nosuid", "noexec", "nodev", "ro"}},
}

func (p *nodePod) runtimeSpec(c kubeletContainer, image v1.Config) *specs.Spec {
	security, shared := c.SecurityContext, p.Spec.SecurityContext
	variables, words := p.command(c, image)
	spec := &specs.Spec{
		Version:  specs.Version,
		Hostname: p.Metadata.Name,
		Root:     &specs.Root{Path: "rootfs", Readonly: security.ReadOnlyRootFilesystem},
		Mounts:   slices.Concat(systemMounts, p.mounts(c)),
		Process: &specs.Process{
			Args: words, Env: variables, Cwd: cmp.Or(image.WorkingDir, "/"),
			User: p.user(c, image), Capabilities: capabilitiesOf(c),
			NoNewPrivileges: security.AllowPrivilegeEscalation != nil && !*security.AllowPrivilegeEscalation,
		},
		Linux: &specs.Linux{
			Sysctl: map[string]string{}, ReadonlyPaths: []string{"/proc/sys", "/proc/sysrq-trigger"},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
			},
		},
	}
	if p.network != "" {
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.NetworkNamespace, Path: p.network})
	}
	// runc refuses a sysctl that reaches beyond the container's namespaces. As with containerd 1, a port below 1024
	// is privileged unless the pod says otherwise.
	for _, sysctl := range shared.Sysctls {
		spec.Linux.Sysctl[sysctl.Name] = sysctl.Value
	}
	if profile := cmp.Or(security.SeccompProfile, shared.SeccompProfile); profile != nil && profile.Type == "RuntimeDefault" {
		var err error
		spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec) // Docker's, from which containerd's is derived.
		p.k.Must(err)
	}
	return spec
}

func (p *nodePod) user(c kubeletContainer, image v1.Config) (user specs.User) {
	security, shared := c.SecurityContext, p.Spec.SecurityContext
	_, err := fmt.Sscanf(cmp.Or(image.User, "0:0"), "%d:%d", &user.UID, &user.GID)
	p.k.Must(err)
	if id := cmp.Or(security.RunAsUser, shared.RunAsUser); id != nil {
		user.UID, user.GID = *id, 0 // No image here has an /etc/passwd that could give the user a group.
	}
	if id := cmp.Or(security.RunAsGroup, shared.RunAsGroup); id != nil {
		user.GID = *id
	}
	user.AdditionalGids = append([]uint32{user.GID}, shared.SupplementalGroups...)
	if shared.FSGroup != nil {
		user.AdditionalGids = append(user.AdditionalGids, *shared.FSGroup)
	}
	if nonRoot := cmp.Or(security.RunAsNonRoot, shared.RunAsNonRoot); nonRoot != nil && *nonRoot && user.UID == 0 {
		p.k.t.Fatalf("the container %s has runAsNonRoot, and would run as root", c.Name)
	}
	return user
}

// capabilitiesOf grants no ambient capability, so a user other than root loses them all when its program starts.
func capabilitiesOf(c kubeletContainer) *specs.LinuxCapabilities {
	const usual = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW " +
		"SETFCAP SETGID SETPCAP SETUID SYS_CHROOT"
	asked := c.SecurityContext.Capabilities
	names := asked.Add
	if !slices.Contains(asked.Drop, "ALL") {
		names = slices.Concat(names, strings.Fields(usual))
	}
	var set []string
	for _, name := range names {
		if !slices.Contains(asked.Drop, name) {
			set = append(set, "CAP_"+name)
		}
	}
	return &specs.LinuxCapabilities{Bounding: set, Permitted: set, Effective: set}
}

var variableReference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// command returns a container's environment and its command line.
func (p *nodePod) command(c kubeletContainer, image v1.Config) (environment, words []string) {
	// What $(NAME) can refer to. The image's variables are not among them.
	known := map[string]string{"KUBERNETES_SERVICE_HOST": apiServiceAddress, "KUBERNETES_SERVICE_PORT": "443"}
	expand := func(text string) string {
		return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
			if reference == "$$" {
				return "$"
			}
			if value, found := known[reference[2:len(reference)-1]]; found {
				return value
			}
			return reference
		})
	}
	for _, variable := range c.Env {
		variable.Value = expand(variable.Value)
		if value, found := p.valueOf(variable); found {
			known[variable.Name] = value
		}
	}
	environment = append(slices.Clone(image.Env), "HOSTNAME="+p.Metadata.Name)
	for name, value := range known {
		environment = append(environment, name+"="+value) // runc keeps the last of a name.
	}

	if len(c.Command) == 0 {
		words = slices.Clone(image.Entrypoint)
	}
	if len(c.Command)+len(c.Args) == 0 {
		words = append(words, image.Cmd...)
	}
	for _, word := range slices.Concat(c.Command, c.Args) {
		words = append(words, expand(word))
	}
	return environment, words
}

func (p *nodePod) valueOf(variable kubeletVariable) (value string, found bool) {
	from := variable.ValueFrom
	if from.FieldRef != nil {
		return p.field(from.FieldRef), true
	}
	ref, resource := from.SecretKeyRef, "secrets"
	if ref == nil {
		ref, resource = from.ConfigMapKeyRef, "configmaps"
	}
	if ref == nil {
		return variable.Value, true
	}
	value, found = p.data(resource, ref.Name, ref.Optional)[ref.Key]
	if !found && !ref.Optional {
		p.k.t.Fatalf("%s lacks the key %s, for the variable %s", ref.Name, ref.Key, variable.Name)
	}
	return value, found
}
