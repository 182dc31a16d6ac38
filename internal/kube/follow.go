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
	pageSize     = 500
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
	// Page, which may be nil, is for objects that are too many to hold at once, or to list every few minutes. It gets
	// a list in parts, and Listed then gets no objects. A healthy watch is renewed from where it was, with no list.
	Page func([]Object)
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
	all, version, err := f.list(ctx)
	if err != nil {
		return err
	}
	// What cannot be watched is not reported as listed, or it would go stale unnoticed.
	version, err = f.watch(ctx, version, func() { f.Listed(all, nil) })
	for f.Page != nil && version != "" && ctx.Err() == nil {
		version, err = f.watch(ctx, version, func() {})
	}
	return err
}

func (f Follower) list(ctx context.Context) (all []Object, version string, err error) {
	options := metav1.ListOptions{FieldSelector: f.FieldSelector}
	if f.Page != nil {
		options.Limit = pageSize
	}
	for {
		listing, listed := context.WithTimeout(ctx, listTimeout)
		list, err := f.Resource.List(listing, options)
		listed()
		if err != nil {
			return nil, "", err
		}
		if f.Page == nil {
			return list.Items, list.GetResourceVersion(), nil
		}
		f.Page(list.Items)
		options.Continue = list.GetContinue()
		if options.Continue == "" {
			return nil, list.GetResourceVersion(), nil
		}
	}
}

// watch returns the last version that it was sent, if it has lasted its whole life. Otherwise that is empty.
func (f Follower) watch(ctx context.Context, since string, started func()) (reached string, err error) {
	ctx, cancel := context.WithTimeout(ctx, watchLife/2+rand.N(watchLife/2)) //nolint:gosec // Jitter.
	defer cancel()
	changes, err := f.Resource.Watch(ctx, metav1.ListOptions{
		FieldSelector: f.FieldSelector, ResourceVersion: since, AllowWatchBookmarks: f.Page != nil,
	})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, changes.Stop) // ctx also ends when this function returns.
	started()
	for event := range changes.ResultChan() {
		o, ok := event.Object.(*Object)
		if !ok || event.Type == watch.Error {
			break
		}
		reached = o.GetResourceVersion()
		if event.Type != watch.Bookmark {
			f.Changed(o, event.Type == watch.Deleted)
		}
	}
	select {
	case <-ctx.Done():
		return reached, nil
	default:
		return "", nil // The next list finds out what is wrong.
	}
}
