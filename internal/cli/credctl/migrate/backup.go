package migrate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credbroker/credbroker/internal/kube"
)

const (
	// backupType is a backup's type and its one label. It has none of the
	// original's labels, annotations or owners, so no controller acts on it.
	backupType    = "credbroker.io/migration-backup"
	savedKey      = "credbroker.io/original"
	backupSuffix  = ".credbroker-backup"
	longestObject = 253
)

// saved is all of a Secret but its data.
type saved struct {
	Name        string
	UID         types.UID
	Labels      map[string]string       `json:",omitempty"`
	Annotations map[string]string       `json:",omitempty"`
	Owners      []metav1.OwnerReference `json:",omitempty"`
	Finalizers  []string                `json:",omitempty"`
	Immutable   any                     `json:",omitempty"`
}

// A snapshot is a Secret as it was at one moment.
type snapshot struct {
	saved
	data any
}

func snapshotOf(o *kube.Object) snapshot {
	return snapshot{saved{
		o.GetName(), o.GetUID(), o.GetLabels(), o.GetAnnotations(), o.GetOwnerReferences(), o.GetFinalizers(), o.Object["immutable"],
	}, o.Object["data"]}
}

func backupName(name string) string {
	if room := longestObject - len(backupSuffix); len(name) > room {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("%s-%x", strings.TrimRight(name[:room-17], ".-"), sum[:8])
	}
	return name + backupSuffix
}

func newSecret(name, kind string, data, immutable any) *kube.Object {
	o := &kube.Object{Object: map[string]any{"apiVersion": "v1", "kind": "Secret", "type": kind, "data": data, "immutable": immutable}}
	o.SetName(name)
	return o
}

func (s snapshot) backup() *kube.Object {
	text, _ := json.Marshal(s.saved) // It came from JSON.
	o := newSecret(backupName(s.Name), backupType, s.data, true)
	o.SetLabels(map[string]string{backupType: "true"})
	o.SetAnnotations(map[string]string{savedKey: string(text)})
	return o
}

func fromBackup(o *kube.Object) (s snapshot, err error) {
	if kube.Text(o, "type") != backupType || json.Unmarshal([]byte(o.GetAnnotations()[savedKey]), &s.saved) != nil || backupName(s.Name) != o.GetName() {
		return s, fmt.Errorf("the Secret %s is in the backup's place, and is not one; rename it", o.GetName())
	}
	s.data = o.Object["data"]
	return s, nil
}

// restore returns the Secret with a new type.
func (s snapshot) restore(kind string) *kube.Object {
	o := newSecret(s.Name, kind, s.data, s.Immutable)
	o.SetLabels(s.Labels)
	o.SetAnnotations(s.Annotations)
	o.SetOwnerReferences(s.Owners)
	o.SetFinalizers(s.Finalizers)
	return o
}

// within reports whether other has the same data, and all of the rest of s.
// Admission may have added to a Secret that was just made.
func (s snapshot) within(other snapshot) bool {
	has := func(all, some map[string]string) bool {
		merged := map[string]string{}
		maps.Copy(merged, all)
		maps.Copy(merged, some)
		return maps.Equal(merged, all)
	}
	lacksOwner := func(want metav1.OwnerReference) bool {
		return !slices.ContainsFunc(other.Owners, func(got metav1.OwnerReference) bool { return reflect.DeepEqual(got, want) })
	}
	return reflect.DeepEqual(s.data, other.data) && s.Immutable == other.Immutable && has(other.Labels, s.Labels) && has(other.Annotations, s.Annotations) &&
		!slices.ContainsFunc(s.Owners, lacksOwner) && !slices.ContainsFunc(s.Finalizers, func(f string) bool { return !slices.Contains(other.Finalizers, f) })
}

// backs reports whether a backup holds all of a Secret, whose finalizers may have been lifted since.
func (s snapshot) backs(current snapshot) bool {
	if len(current.Finalizers) == 0 {
		current.Finalizers = s.Finalizers
	}
	return s.within(current) && current.within(s)
}
