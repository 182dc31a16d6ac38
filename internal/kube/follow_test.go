package kube

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// A scriptedAPI has two pages at version 1. It moves a watch on to version 2, which it then finds too old.
type scriptedAPI struct {
	dynamic.ResourceInterface
	note func(string)
}

func (a scriptedAPI) List(_ context.Context, options metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list := &unstructured.UnstructuredList{Items: make([]Object, 1)}
	list.SetResourceVersion("1")
	if options.Limit > 0 && options.Continue == "" {
		list.SetContinue("more")
	}
	return list, nil
}

func (a scriptedAPI) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	a.note("watch from " + options.ResourceVersion)
	events := watch.NewRaceFreeFake()
	if options.ResourceVersion == "2" {
		events.Error(&metav1.Status{Reason: metav1.StatusReasonExpired})
	} else if options.AllowWatchBookmarks {
		bookmark := &Object{}
		bookmark.SetResourceVersion("2")
		events.Action(watch.Bookmark, bookmark)
	}
	return events, nil
}

func TestPagedFollowerRenewsItsWatchUntilThatIsTooOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), watchLife+time.Minute)
		defer cancel()
		var got []string
		note := func(what string) { got = append(got, what) }
		Follower{
			Resource: scriptedAPI{note: note},
			Page:     func([]Object) { note("page") },
			Listed:   func([]Object, error) { note("listed") },
			Changed:  func(*Object, bool) { note("changed") },
		}.Run(ctx)
		want := []string{"page", "page", "watch from 1", "listed", "watch from 2", "page", "page", "watch from 1", "listed"}
		if len(got) < len(want) || !slices.Equal(got[:len(want)], want) {
			t.Errorf("got %q, want it to begin with %q", got, want)
		}
	})
}
