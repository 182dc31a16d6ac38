package kube

import (
	"context"
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

const (
	listTimeout = 30 * time.Second
	// watchLife is also how long a watch outlasts the right to it: RBAC is checked when one starts.
	watchLife  = 5 * time.Minute
	firstPause = 250 * time.Millisecond
	lastPause  = 15 * time.Second
)

// A Follower lists some objects, watches them, and starts again when that ends.
//
// client-go's Reflector does the same, but cannot be hurried out of its back-off,
// and a RoleBinding is to be honoured as soon as it appears.
type Follower struct {
	Resource      dynamic.ResourceInterface
	FieldSelector string
	// Listed gets all objects, or why they cannot be had. Changed gets each change after that.
	Listed  func([]Object, error)
	Changed func(o *Object, deleted bool)
	// Hurry, which may be nil, cuts a pause short.
	Hurry <-chan struct{}
}

// Run returns when ctx ends.
func (f Follower) Run(ctx context.Context) {
	for pause := firstPause; ctx.Err() == nil; {
		start := time.Now()
		if err := f.once(ctx); err != nil && ctx.Err() == nil {
			f.Listed(nil, err)
		}
		if pause = min(2*pause, lastPause); time.Since(start) > listTimeout {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
		case <-f.Hurry:
		case <-time.After(pause/2 + rand.N(pause/2)): //nolint:gosec // Jitter.
		}
	}
}

func (f Follower) once(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife/2+rand.N(watchLife/2)) //nolint:gosec // Jitter.
	defer cancel()
	listing, listed := context.WithTimeout(ctx, listTimeout)
	list, err := f.Resource.List(listing, metav1.ListOptions{FieldSelector: f.FieldSelector})
	if listed(); err != nil {
		return err
	}
	// What cannot be watched is not reported as listed, or it would go stale unnoticed.
	changes, err := f.Resource.Watch(ctx, metav1.ListOptions{FieldSelector: f.FieldSelector, ResourceVersion: list.GetResourceVersion()})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, changes.Stop) // ctx also ends when this function returns.
	f.Listed(list.Items, nil)
	for event := range changes.ResultChan() {
		o, ok := event.Object.(*Object)
		if !ok || event.Type == watch.Error {
			break // The next list finds out what is wrong.
		}
		f.Changed(o, event.Type == watch.Deleted)
	}
	return nil
}
