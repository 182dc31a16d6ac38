package dirsource

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	// pollEvery is how often a namespace's directory is looked at. That is one system call while it stays the same.
	pollEvery = 500 * time.Millisecond
	// settleTime covers a file system whose clock is too coarse to tell two changes apart.
	settleTime = 2 * time.Second
	// rescanEvery catches a link whose target comes or goes in another directory.
	rescanEvery = 30 * time.Second
)

// Follow reports the directories of a namespace until ctx ends. It does not notice a change of their files.
func (s Source) Follow(ctx context.Context, to source.Subscriber) {
	if s == "" {
		to.Listed(nil, errNowhere)
		return
	}
	p := poller{dir: filepath.Join(string(s), to.Namespace), to: to}
	p.poll()
	for retry.Sleep(ctx, pollEvery) {
		p.poll()
	}
}

// A poller follows one namespace's directory.
type poller struct {
	dir string
	to  source.Subscriber

	reported map[string]*source.Secret // nil at first, and after a failure
	info     fs.FileInfo               // of dir; nil if it could not be had
	changed  time.Time                 // when info last differed
	scanned  time.Time
}

func (p *poller) poll() {
	info, _ := os.Stat(p.dir) // The scan finds what is wrong.
	if info == nil || p.info == nil || !os.SameFile(info, p.info) || !info.ModTime().Equal(p.info.ModTime()) {
		p.info, p.changed = info, time.Now()
	}
	if p.reported != nil && time.Since(p.changed) > settleTime && time.Since(p.scanned) < rescanEvery {
		return
	}
	p.scanned = time.Now()
	found, err := p.scan()
	if err != nil || p.reported == nil || !maps.Equal(found, p.reported) {
		p.reported = found
		p.to.Listed(found, err)
	}
}

func (p *poller) scan() (map[string]*source.Secret, error) {
	entries, err := os.ReadDir(p.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // A namespace has no directory until its first Secret.
		return nil, err
	}
	found := make(map[string]*source.Secret, len(p.reported))
	for _, entry := range entries {
		name := entry.Name()
		meta, isWanted := p.to.Select(config.SecretMeta{Namespace: p.to.Namespace, Name: name})
		if !isWanted || !p.isSecret(entry) {
			continue
		}
		found[name] = p.reported[name]
		if found[name] == nil {
			found[name] = &source.Secret{SecretMeta: meta}
		}
	}
	return found, nil
}

// isSecret leaves out files, and the kubelet's own entries, whose names begin with dots.
func (p *poller) isSecret(entry fs.DirEntry) bool {
	if strings.HasPrefix(entry.Name(), ".") {
		return false
	}
	if entry.Type()&fs.ModeSymlink == 0 {
		return entry.IsDir()
	}
	target, err := os.Stat(filepath.Join(p.dir, entry.Name()))
	return err == nil && target.IsDir()
}
