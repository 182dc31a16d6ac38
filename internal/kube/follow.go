package kube

import (
	"context"
	"math/rand/v2"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/credbroker/credbroker/internal/retry"
)

const (
	listTimeout = 30 * time.Second
	// watchLife is also how long a watch outlasts the right to it: RBAC is checked when one starts.
	watchLife  = 5 * time.Minute
	firstPause = 375 * time.Millisecond
	// With the jitter, no pause is over 15 seconds.
	longestPause = 10 * time.Second
)

// A Follower lists some objects, watches them, and starts again when that ends.
//
// client-go's Reflector does the same, but cannot be hurried out of its back-off,
// and a RoleBinding is to be honoured as soon as it appears. Secrets need that,
// and custom resources use the same mechanism so that there is only one.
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
	pauses := retry.NewBackoff(firstPause, longestPause)
	for ctx.Err() == nil {
		start := time.Now()
		if err := f.once(ctx); err != nil && ctx.Err() == nil {
			f.Listed(nil, err)
		}
		if time.Since(start) > listTimeout {
			pauses.Reset()
		}
		select {
		case <-ctx.Done():
		case <-f.Hurry:
		case <-time.After(pauses.Next()):
		}
	}
}

func (f Follower) once(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife/2+rand.N(watchLife/2)) //nolint:gosec // Jitter.
	defer cancel()
	listing, listed := context.WithTimeout(ctx, listTimeout)
	list, err := f.Resource.List(listing, metav1.ListOptions{FieldSelector: f.FieldSelector})
	listed()
	if err != nil {
		return err
	}
	// What cannot be watched is not reported as listed, or it would go stale unnoticed.
	since := metav1.ListOptions{FieldSelector: f.FieldSelector, ResourceVersion: list.GetResourceVersion()}
	changes, err := f.Resource.Watch(ctx, since)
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
