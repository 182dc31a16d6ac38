package adopt

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

// undo asks the broker nothing, so that it works while the broker does not.
func (t *try) undo(ctx context.Context) (Outcome, error) {
	t.hide(t.source.data)
	t.hide(t.root.data)
	_, isAdopted := t.root.annotations[adoption.Source]
	if t.record.placeholdersIn(t.source.data) == nil {
		if !isAdopted {
			return Unchanged, nil
		}
		return Unchanged, t.markUndone(ctx)
	}
	if !isAdopted || t.record.Left == nil {
		return Failed, t.refuse("no-record", "%s holds a placeholder, and %s has no record of its adoption; check --to",
			t.From, t.To)
	}
	if t.source.isImmutable() {
		return Failed, t.refuseImmutable()
	}
	if fields := t.record.Elsewhere; fields != nil {
		t.warn("the platform keeps the %s elsewhere, as in an AzureClusterIdentity; set the real one there again at once",
			strings.Join(fields, " and "))
	}
	restored, err := t.restored()
	if err != nil || t.DryRun {
		return Restored, err
	}
	// The mark comes first, or a run with a selector could adopt the Secret again at once.
	if err := t.markUndone(ctx); err != nil {
		return Failed, err
	}
	t.Progress("writing the root back")
	t.source.data = restored
	for key, value := range t.record.Annotations {
		if _, isThere := t.source.annotations[key]; !isThere {
			t.source.annotations[key] = value
		}
	}
	t.warn("%s stays, since pods may still hold placeholders; delete it once they have all restarted", t.To)
	return Restored, t.save(ctx, t.source)
}

// restored returns the source's data with the root's keys in place of those that are as adoption left them.
func (t *try) restored() (rootform.Data, error) {
	root, data := rootKeys(t.root.data), maps.Clone(t.source.data)
	var changed []string
	for _, key := range keysOf(root, rootKeys(data)) {
		value, isInRoot := root[key]
		switch isAsLeft := t.record.isAsLeft(data, key); {
		case digestOfKey(root, key) == digestOfKey(data, key):
		case isAsLeft && isInRoot:
			data[key] = value
		case isAsLeft:
			delete(data, key)
		case slices.Contains(t.record.Swapped, key):
			changed = append(changed, key)
		default:
			t.warn("the key %s has changed since the swap, and is left as it is", key)
		}
	}
	if changed == nil {
		changed = t.record.placeholdersIn(data)
	}
	if changed != nil {
		return nil, t.refuse("changed", "%s has changed since the swap, in %s, and still holds a placeholder; "+
			"copy the real values there from %s, and run the undo again", t.From, strings.Join(changed, " and "), t.To)
	}
	if len(rootform.Secrets(t.record.Provider, root)) == 0 {
		return nil, t.refuse("no-record", "%s no longer holds a root; save a real key in %s", t.To, t.From)
	}
	return data, nil
}

func (t *try) markUndone(ctx context.Context) error {
	_, isMarked := t.root.annotations[adoption.UndoneAt]
	if isMarked || t.DryRun {
		return nil
	}
	t.dropNext()
	delete(t.root.annotations, adoption.SwappedAt)
	t.root.annotations[adoption.UndoneAt] = time.Now().UTC().Format(time.RFC3339)
	return t.saveRoot(ctx)
}
