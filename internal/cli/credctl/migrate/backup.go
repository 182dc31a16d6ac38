package migrate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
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
	maxNameLength = 253
)

// saved is all of a Secret but its data. A backup holds it as JSON, in the annotation savedKey.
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
	return snapshot{
		saved: saved{
			Name: o.GetName(), UID: o.GetUID(), Labels: o.GetLabels(), Annotations: o.GetAnnotations(),
			Owners: o.GetOwnerReferences(), Finalizers: o.GetFinalizers(), Immutable: o.Object["immutable"],
		},
		data: o.Object["data"],
	}
}

// backupName returns the name of a Secret's backup. A name that would be too long is cut, and ends in a hash.
func backupName(name string) string {
	if room := maxNameLength - len(backupSuffix); len(name) > room {
		sum := sha256.Sum256([]byte(name))
		name = fmt.Sprintf("%s-%x", strings.TrimRight(name[:room-17], ".-"), sum[:8])
	}
	return name + backupSuffix
}

func newSecret(name, kind string, data, immutable any) *kube.Object {
	o := &kube.Object{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": kind, "data": data, "immutable": immutable,
	}}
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

// fromBackup returns the Secret that a backup was made of.
func fromBackup(o *kube.Object) (s snapshot, err error) {
	err = json.Unmarshal([]byte(o.GetAnnotations()[savedKey]), &s.saved)
	if err != nil || kube.Text(o, "type") != backupType || backupName(s.Name) != o.GetName() {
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

// within reports whether other has the same data as s, and at least its labels, annotations, owners and finalizers.
// It may have more, since admission controllers can add to a Secret that was just made.
func (s snapshot) within(other snapshot) bool {
	return reflect.DeepEqual(s.data, other.data) && s.Immutable == other.Immutable &&
		hasEntries(other.Labels, s.Labels) && hasEntries(other.Annotations, s.Annotations) &&
		hasItems(other.Owners, s.Owners) && hasItems(other.Finalizers, s.Finalizers)
}

func hasEntries(all, wanted map[string]string) bool {
	for key, want := range wanted {
		if got, ok := all[key]; !ok || got != want {
			return false
		}
	}
	return true
}

func hasItems[T any](all, wanted []T) bool {
	for _, want := range wanted {
		if !slices.ContainsFunc(all, func(got T) bool { return reflect.DeepEqual(got, want) }) {
			return false
		}
	}
	return true
}

// isBackupOf reports whether s matches the current Secret, whose finalizers may have been removed since.
func (s snapshot) isBackupOf(current snapshot) bool {
	if len(current.Finalizers) == 0 {
		current.Finalizers = s.Finalizers
	}
	return s.within(current) && current.within(s)
}
