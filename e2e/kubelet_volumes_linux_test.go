//go:build e2e

package e2e

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/credbroker/credbroker/internal/kube"
)

func (p *nodePod) volumeDir(name string) string { return filepath.Join(p.dir, "volumes", name) }

// isWritable is false for a volume whose files come from the API. Its mounts are always read-only.
func (v kubeletVolume) isWritable() bool { return v.EmptyDir != nil || v.PersistentVolumeClaim != nil }

func (p *nodePod) setUpVolume(v kubeletVolume) {
	dir := p.volumeDir(v.Name)
	if v.PersistentVolumeClaim != nil {
		p.k.makeDir(dir, 0o755)
	} else {
		p.k.makeDir(dir, 0o777)
	}
	if !v.isWritable() {
		p.project(v, dir)
	}
	if group := p.Spec.SecurityContext.FSGroup; group != nil {
		p.k.Must(shareWithGroup(dir, int(*group), v.isWritable()))
	}
}

// project writes a volume's files into a directory of their own, and reaches them through two links.
func (p *nodePod) project(v kubeletVolume, dir string) {
	const generation = "..first"
	p.k.makeDir(filepath.Join(dir, generation), 0o755)
	if v.Projected == nil {
		p.writeSource(v.kubeletSource, filepath.Join(dir, generation), 0)
	} else {
		for _, source := range v.Projected.Sources {
			p.writeSource(source, filepath.Join(dir, generation), v.Projected.DefaultMode)
		}
	}
	p.k.Must(os.Symlink(generation, filepath.Join(dir, "..data")))
	entries, err := os.ReadDir(filepath.Join(dir, generation))
	p.k.Must(err)
	for _, entry := range entries {
		p.k.Must(os.Symlink("..data/"+entry.Name(), filepath.Join(dir, entry.Name())))
	}
}

func (p *nodePod) writeSource(source kubeletSource, dir string, defaultMode uint32) {
	if token := source.ServiceAccountToken; token != nil {
		p.writeToken(filepath.Join(dir, token.Path), token.Audience, token.ExpirationSeconds, os.FileMode(defaultMode))
		return
	}
	files := cmp.Or(source.Secret, source.ConfigMap, source.DownwardAPI)
	var data map[string]string
	if source.Secret != nil {
		data = p.data("secrets", cmp.Or(files.SecretName, files.Name), files.Optional)
	} else if source.ConfigMap != nil {
		data = p.data("configmaps", files.Name, files.Optional)
	}
	items := files.Items
	if len(items) == 0 {
		for key := range data {
			items = append(items, kubeletItem{Key: key, Path: key})
		}
	}
	for _, item := range items {
		text, found := data[item.Key]
		if item.FieldRef != nil {
			text, found = p.field(item.FieldRef), true
		}
		if found {
			p.k.makeFile(filepath.Join(dir, item.Path), text, os.FileMode(cmp.Or(item.Mode, files.DefaultMode, defaultMode)))
		} else if !files.Optional {
			p.k.t.Fatalf("a volume of the pod %s lacks the key %s", p.Metadata.Name, item.Key)
		}
	}
}

// data returns that of a Secret or a ConfigMap in the pod's namespace.
func (p *nodePod) data(resource, name string, optional bool) map[string]string {
	object, err := p.k.core(resource, p.Metadata.Namespace).Get(p.k.t.Context(), name, metav1.GetOptions{})
	if optional && apierrors.IsNotFound(err) {
		return nil
	}
	p.k.Must(err)
	data, _, err := unstructured.NestedStringMap(object.Object, "data")
	p.k.Must(err)
	if resource == "secrets" {
		for key, encoded := range data {
			value, err := base64.StdEncoding.DecodeString(encoded)
			p.k.Must(err)
			data[key] = string(value)
		}
	}
	return data
}

// writeToken asks for a token that is bound to the pod. The file is private if the pod has one user or an fsGroup.
func (p *nodePod) writeToken(path, audience string, seconds int64, mode os.FileMode) {
	audiences := "[]"
	if audience != "" {
		audiences = fmt.Sprintf("[%q]", audience)
	}
	request := fmt.Sprintf(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": {"name": %q},
		"spec": {"audiences": %s, "expirationSeconds": %d,
			"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": %q, "uid": %q}}}`,
		p.Spec.ServiceAccountName, audiences, seconds, p.Metadata.Name, p.Metadata.UID)
	reply := p.k.post("serviceaccounts", p.Metadata.Namespace, request, "token")

	user := p.onlyUser()
	if user != nil || p.Spec.SecurityContext.FSGroup != nil {
		mode = 0o600
	}
	p.k.makeFile(path, kube.Text(reply, "status", "token"), mode)
	if user != nil {
		p.k.Must(os.Chown(path, int(*user), -1))
	}
}

// onlyUser returns the runAsUser that all containers have, or nil.
func (p *nodePod) onlyUser() (only *uint32) {
	for _, c := range p.allContainers() {
		user := cmp.Or(c.SecurityContext.RunAsUser, p.Spec.SecurityContext.RunAsUser)
		if user == nil || only != nil && *only != *user {
			return nil
		}
		only = user
	}
	return only
}

// shareWithGroup is what an fsGroup does to a volume.
func shareWithGroup(dir string, group int, writable bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := info.Mode() | 0o440
		if writable {
			mode |= 0o220
		}
		if entry.IsDir() {
			mode |= 0o110 | fs.ModeSetgid
		}
		if err := root.Chown(path, -1, group); err != nil {
			return err
		}
		return root.Chmod(path, mode)
	})
}

// mounts returns a container's own mounts, and the pod's files in /etc that these do not replace.
func (p *nodePod) mounts(c kubeletContainer) (mounts []specs.Mount) {
	bind := func(source, destination string, readOnly bool) {
		options := []string{"rbind", "rprivate", "rw"}
		if readOnly {
			options[2] = "ro"
		}
		mounts = append(mounts, specs.Mount{Type: "bind", Source: source, Destination: destination, Options: options})
	}
	for _, m := range c.VolumeMounts {
		volume := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v kubeletVolume) bool { return v.Name == m.Name })]
		// A subPath that is missing when the container starts becomes a directory. The mount of one that is a file
		// stays with that file, whatever later has its name.
		source := filepath.Join(p.volumeDir(m.Name), m.SubPath)
		top, err := os.Stat(p.volumeDir(m.Name))
		p.k.Must(err)
		p.k.makeDir(source, top.Mode())
		bind(source, m.MountPath, m.ReadOnly || !volume.isWritable())
	}
	for _, name := range []string{"/etc/hosts", "/etc/resolv.conf"} {
		if !slices.ContainsFunc(mounts, func(m specs.Mount) bool { return m.Destination == name }) {
			bind(filepath.Join(p.dir, name), name, c.SecurityContext.ReadOnlyRootFilesystem && name != "/etc/hosts")
		}
	}
	slices.SortStableFunc(mounts, func(a, b specs.Mount) int {
		return strings.Count(filepath.Clean(a.Destination), "/") - strings.Count(filepath.Clean(b.Destination), "/")
	})
	return mounts
}
