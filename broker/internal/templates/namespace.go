package templates

import (
	"context"
	"maps"
	"sync"

	"github.com/credbroker/credbroker/broker/internal/roots"
	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
)

// A namespace has the Secrets that its templates select. They share one watch.
type namespace struct {
	name string
	wake func()

	// These belong to the Runner's loop.
	docs       []*config.Template
	asked      interest // of the watch that is running
	kept       interest // of the watch that the Secrets are from
	isAnswered bool     // whether the running watch has listed, or has failed to
	err        error
	stop       func()

	// The watch writes these.
	mu      sync.Mutex
	secrets map[string]*source.Secret
	changed map[string]*source.Secret // since takeChanges; nil for one that has gone
	answer  *error                    // of the running watch's latest list
}

func newNamespace(name string, wake func()) *namespace {
	return &namespace{
		name: name, wake: wake, stop: func() {},
		secrets: map[string]*source.Secret{}, changed: map[string]*source.Secret{},
	}
}

// follow starts another watch if the templates want other Secrets than before, or other parts of them.
func (n *namespace) follow(ctx context.Context, secrets *roots.Cache, docs []*config.Template) {
	n.docs = docs
	wanted := interestOf(docs)
	if wanted.equal(n.asked) {
		return
	}
	n.stop()
	n.asked, n.answer, n.isAnswered = wanted, nil, len(docs) == 0
	if len(docs) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		secrets.Follow(ctx, source.Subscriber{Namespace: n.name, Select: wanted.trim, Listed: n.listed, Changed: n.change})
	})
	n.stop = func() {
		cancel()
		running.Wait()
	}
}

func (n *namespace) listed(all map[string]*source.Secret, err error) {
	defer n.wake()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.answer = &err
	if err != nil {
		return
	}
	for name := range n.secrets {
		if all[name] == nil {
			n.changed[name] = nil
		}
	}
	for name, secret := range all {
		if n.secrets[name] != secret {
			n.changed[name] = secret
		}
	}
	n.secrets = maps.Clone(all)
}

func (n *namespace) change(name string, secret *source.Secret) {
	defer n.wake()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changed[name] = secret
	if secret == nil {
		delete(n.secrets, name)
	} else {
		n.secrets[name] = secret
	}
}

// takeChanges returns the Secrets that have changed since the last call, and notes the watch's latest answer.
func (n *namespace) takeChanges() map[string]*source.Secret {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.answer != nil {
		n.isAnswered, n.err = true, *n.answer
	}
	// After a failed list, the Secrets are still those that an earlier watch has trimmed.
	if n.answer != nil && (n.err == nil || len(n.secrets) == 0) {
		n.kept = n.asked
	}
	changed := n.changed
	n.changed = map[string]*source.Secret{}
	return changed
}

func (n *namespace) all() map[string]*source.Secret {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.secrets)
}
