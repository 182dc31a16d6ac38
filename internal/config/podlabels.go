package config

import (
	"maps"
	"slices"
)

const (
	maxPodLabels  = 16
	maxLabelValue = 63
)

// Labels are Kubernetes labels, by key.
type Labels map[string]string

// WantedPodLabels returns the labels that the caller's pod must have, or nil. Nobody may change them.
func (c Caller) WantedPodLabels() Labels {
	if c.PodLabels == nil {
		return nil
	}
	return *c.PodLabels
}

func checkPodLabels(at Origin, field string, entry Caller, r *Report) {
	if entry.PodLabels == nil {
		return
	}
	labels := entry.WantedPodLabels()
	if len(labels) == 0 || len(labels) > maxPodLabels {
		r.Errorf(at, field, "must have 1 to %d labels, such as {app: cloud-controller-manager}", maxPodLabels)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		value := labels[key]
		if !metadataKey.MatchString(key) || len(value) > maxLabelValue || value != "" && !literalForm.MatchString(value) {
			r.Errorf(at, join(field, key), "is not a label that a pod can have; give one key and its exact value")
		}
	}
}
