package kubesource

import (
	"encoding/json"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/internal/kube"
)

// dataChangedAt returns the last write by any manager of a Secret's data, or else the Secret's creation.
// The API server keeps one time for each manager, so that write may have changed only the manager's labels.
func dataChangedAt(o *kube.Object) time.Time {
	latest := o.GetCreationTimestamp().Time
	for _, entry := range o.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(latest) && managesData(entry.FieldsV1) {
			latest = entry.Time.Time
		}
	}
	return latest
}

// managesData looks for a key. The manager that made the map goes on owning it, as ".", after losing every key.
func managesData(fields *metav1.FieldsV1) bool {
	if fields == nil {
		return false
	}
	text, _ := fields.MarshalJSON() // It is JSON already.
	var owned map[string]map[string]json.RawMessage
	if json.Unmarshal(text, &owned) != nil {
		return false
	}
	for _, field := range []string{"f:data", "f:stringData"} {
		for key := range owned[field] {
			if strings.HasPrefix(key, "f:") {
				return true
			}
		}
	}
	return false
}
