package config

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// quietTime lets a writer finish before its file is read.
	quietTime = 100 * time.Millisecond
	// maxDelay keeps a busy directory from putting a load off for ever.
	maxDelay = time.Second
	// pollEvery catches what notifications miss: network file systems, and
	// links whose target changes in another directory.
	pollEvery = 5 * time.Second
	// busyFilePause lets the kernel merge the events of a file such as the audit log. Each request would wake us.
	busyFilePause = 25 * time.Millisecond
)

// Watch calls reload whenever files may have changed, until ctx ends. reload
// returns the directories to watch from then on.
func Watch(ctx context.Context, logger *slog.Logger, reload func() []string) {
	var events chan fsnotify.Event
	var errs chan error
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		logger.Warn("no file notifications; changes are found by polling", "every", pollEvery, "error", err)
	} else {
		defer watcher.Close()
		events, errs = watcher.Events, watcher.Errors
	}

	timer := time.NewTimer(0)
	defer timer.Stop()
	var dirs []string
	var first time.Time // of the events since the last load
	var ignored fsnotify.Event
	for {
		select {
		case <-ctx.Done():
			return
		case <-errs: // Events were lost. The poll makes up for them.
		case event := <-events:
			if !matters(event) {
				if event == ignored {
					time.Sleep(busyFilePause)
				}
				ignored = event
				continue
			}
			if first.IsZero() {
				first = time.Now()
			}
			timer.Reset(min(quietTime, maxDelay-time.Since(first)))
		case <-timer.C:
			first = time.Time{}
			timer.Reset(pollEvery)
			before := dirs
			dirs = reload()
			if watcher != nil {
				follow(watcher, dirs)
			}
			if !slices.Equal(before, dirs) {
				timer.Reset(quietTime) // A new directory may have changed before it was watched.
			}
		}
	}
}

// matters leaves out writes to logs and databases that share a directory with the documents.
func matters(event fsnotify.Event) bool {
	if event.Op != fsnotify.Write {
		return true
	}
	return isDocumentFile(event.Name) || slices.Contains([]string{".pem", ".crt", ".jwks"}, filepath.Ext(event.Name))
}

func follow(watcher *fsnotify.Watcher, sortedDirs []string) {
	for _, dir := range watcher.WatchList() {
		if _, ok := slices.BinarySearch(sortedDirs, dir); !ok {
			_ = watcher.Remove(dir)
		}
	}
	for _, dir := range sortedDirs {
		_ = watcher.Add(dir) // The poll covers a directory that cannot be watched.
	}
}
