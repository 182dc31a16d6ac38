package adopt

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

func (t *try) adopt(ctx context.Context) (Outcome, error) {
	if _, isUndone := t.root.annotations[adoption.UndoneAt]; isUndone && t.IsSelected {
		t.warn("its adoption was undone; name the Secret to adopt it again")
		return Skipped, nil
	}
	if t.source.labels["security.gardener.cloud/purpose"] == "workload-identity-token-requestor" {
		return Failed, t.refuseWorkloadIdentity()
	}
	isRelabelled := t.describeRoot()
	if err := t.findCredential(ctx); err != nil {
		return Failed, err
	}
	t.hide(t.source.data)
	t.hide(t.root.data)
	login, err := t.loginIn(t.source.data)
	if err != nil {
		return Failed, t.refuse("form", "in %s, %v", t.From, err)
	}
	places := t.record.placeholdersIn(t.source.data)
	switch {
	case places == nil && t.CopyOnly:
		return Copied, t.move(ctx, login)
	case places == nil:
		return Adopted, t.move(ctx, login)
	case len(rootKeys(t.root.data)) == 0:
		return Failed, t.refuse("foreign-placeholder", "%s holds a placeholder, in %s, and %s holds no root; "+
			"it is another Credential's, or --to is wrong", t.From, strings.Join(places, " and "), t.To)
	case t.CopyOnly:
		t.warn("%s holds a placeholder, so there is no root to copy", t.From)
		return Skipped, nil
	default:
		return t.renew(ctx, login, isRelabelled)
	}
}

// describeRoot sets the root's metadata, none of which comes from the source's. It reports whether that is a change.
func (t *try) describeRoot() bool {
	labels, annotations := maps.Clone(t.root.labels), maps.Clone(t.root.annotations)
	for _, key := range slices.Sorted(maps.Keys(t.Labels)) {
		t.labelRoot(key, t.Labels[key])
	}
	maps.Copy(t.root.annotations, t.Annotations)
	t.root.annotations[adoption.Source] = t.From.String()
	t.root.annotations[adoption.SourceUID] = t.namespaceUID
	delete(t.root.annotations, adoption.UndoneAt)
	return !maps.Equal(labels, t.root.labels) || !maps.Equal(annotations, t.root.annotations)
}

// labelRoot adds or changes a label of an adopted root only for a Secret that was named. The label may choose the
// template or the account of a working cluster, and a run over many Secrets gives them all the same.
func (t *try) labelRoot(key, value string) {
	old, isSet := t.root.labels[key]
	_, isMarked := adoption.SwapTime(t.root.annotations)
	isAdopted := isMarked || t.record.Left != nil // The mark is missing while a new key is swapped.
	isKept := isAdopted && t.IsSelected
	switch {
	case isSet && old == value:
	case isKept && isSet:
		t.warn("the label %s of %s stays %q; name the Secret to change it to %q", key, t.To, old, value)
	case isKept:
		t.warn("the label %s of %s stays unset; name the Secret to set it to %q", key, t.To, value)
	case isSet:
		t.warn("--label changes %s of %s from %q to %q", key, t.To, old, value)
	}
	if !isKept {
		t.root.labels[key] = value
	}
}

func (t *try) loginIn(data rootform.Data) (*rootform.Root, error) {
	return rootform.Read(t.record.Provider, data, t.record.Entry)
}

// hide keeps a Secret's values out of messages.
func (t *try) hide(data rootform.Data) { t.hidden = append(t.hidden, t.secretsIn(data)...) }

// secretsIn returns the secrets of a Secret as a manifest would have them: as they are, or in their keys' base64.
func (t *try) secretsIn(data rootform.Data) (texts []string) {
	var secrets []string
	for _, value := range rootform.Secrets(t.record.Provider, data) {
		if len(value.Reveal()) >= shortestSought {
			secrets = append(secrets, value.Reveal())
		}
	}
	for _, raw := range rootKeys(data) {
		if holdsAny(string(raw), secrets) {
			texts = append(texts, base64.StdEncoding.EncodeToString(raw))
		}
	}
	return append(texts, secrets...)
}

func holdsAny(text string, sought []string) bool {
	return slices.ContainsFunc(sought, func(part string) bool { return strings.Contains(text, part) })
}

// move is for a source that holds a real root.
func (t *try) move(ctx context.Context, login *rootform.Root) error {
	removed := t.takeBackCAs()
	if t.RemoveCA {
		removed = append(removed, login.PinnedCAs()...)
	}
	if err := t.checkMove(ctx, login); err != nil {
		return err
	}
	if t.DryRun {
		return nil
	}
	stamp, err := t.place(ctx, login)
	if err != nil || t.CopyOnly {
		return err
	}
	fields, err := t.placeholder(ctx, stamp)
	if err != nil {
		return err
	}
	next, err := t.rewrite(fields)
	if err != nil {
		return err
	}
	for _, key := range removed {
		delete(next, key)
	}
	t.record.noteSwap(t.source.data, next)
	t.record.Annotations = t.removeCopies()
	delete(t.root.annotations, adoption.SwappedAt)
	if err := t.swap(ctx, next); err != nil {
		return err
	}
	return t.markSwapped(ctx)
}

// takeBackCAs counts the CAs that an earlier run removed as part of a new key, and returns their keys.
// The broker may need them, and so will the platform after an undo.
func (t *try) takeBackCAs() (keys []string) {
	held, err := t.loginIn(t.root.data)
	if err != nil {
		return nil
	}
	for _, key := range held.PinnedCAs() {
		if _, isThere := t.source.data[key]; !isThere && slices.Contains(t.record.Swapped, key) {
			t.source.data[key] = t.root.data[key]
			keys = append(keys, key)
		}
	}
	return keys
}

// place makes the source's root the one in force, and returns its stamp once the cloud has accepted it.
// Where another root is in force, the new one is first tried beside it.
func (t *try) place(ctx context.Context, login *rootform.Root) (adoption.Stamp, error) {
	candidate, held := rootKeys(t.source.data), rootKeys(t.root.data)
	if len(held) > 0 && !isSame(held, candidate) {
		t.Progress("trying the new key beside the root in force")
		if _, err := t.writeAndVerify(ctx, login, true); err != nil {
			return adoption.Stamp{}, err
		}
	}
	t.Progress("writing the root to " + t.To.String())
	for key := range held {
		delete(t.root.data, key)
	}
	return t.writeAndVerify(ctx, login, false)
}

func (t *try) writeAndVerify(ctx context.Context, login *rootform.Root, isNext bool) (adoption.Stamp, error) {
	stamp := adoption.Stamp{Value: rand.Text(), IsNext: isNext}
	t.dropNext()
	for key, value := range rootKeys(t.source.data) {
		t.root.data[stamp.Key(key)] = value
	}
	t.root.data[stamp.Key(adoption.StampKey)] = []byte(stamp.Value)
	t.record.Refused = ""
	if err := t.saveRoot(ctx); err != nil {
		return stamp, err
	}
	t.Progress("waiting for the broker to verify it")
	err := t.verify(ctx, stamp)
	if !errors.Is(err, errCloudRefused) {
		return stamp, err
	}
	t.dropNext()
	if login.Login()["PASSWORD"] {
		t.record.Refused = t.attempt()
	}
	if saveErr := t.saveRoot(ctx); saveErr != nil { // This must not look like a race, or the login is tried again.
		t.warn("%v", saveErr)
	}
	return stamp, err
}

// attempt identifies a login with the source's root, under the present Credential.
func (t *try) attempt() string {
	return digest(fmt.Sprintf("%q %q", t.document, rootKeys(t.source.data)))
}

// dropNext removes a root on trial, and reports whether there was one.
func (t *try) dropNext() bool {
	before := len(t.root.data)
	maps.DeleteFunc(t.root.data, func(key string, _ []byte) bool { return strings.HasPrefix(key, adoption.NextPrefix) })
	return len(t.root.data) < before
}

func (t *try) saveRoot(ctx context.Context) error {
	text, err := json.Marshal(t.record)
	if err != nil {
		return err
	}
	t.root.data[recordKey] = text
	return t.save(ctx, t.root)
}

// rewrite returns the source's data with a placeholder.
func (t *try) rewrite(fields map[string]string) (rootform.Data, error) {
	next, unwritten, err := rootform.Rewrite(t.record.Provider, t.source.data, t.record.Entry, fields)
	if err != nil {
		return nil, t.refuse("form", "in %s, %v", t.From, err)
	}
	t.hide(next)
	t.record.Elsewhere = unwritten
	if unwritten != nil && !isSame(next, t.source.data) {
		t.object("identity", "%s has no place for the placeholder's %s, which the platform keeps elsewhere, as in an "+
			"AzureClusterIdentity; note the present value for an undo, use --ignore identity, "+
			"and at once set it there from 'credctl placeholder %s'",
			t.From, strings.Join(unwritten, " and "), t.credential.Name)
	}
	return next, t.objections()
}

// removeCopies takes the annotations that hold the root from the source, and returns them.
func (t *try) removeCopies() map[string]string {
	removed, secrets := map[string]string{}, t.secretsIn(t.source.data)
	for key, value := range t.source.annotations {
		if config.CopiesData(key) || holdsAny(value, secrets) {
			removed[key] = value
			delete(t.source.annotations, key)
		}
	}
	return removed
}

// swap writes the record, which also proves that the root is still the one that was verified, and then the source.
func (t *try) swap(ctx context.Context, next rootform.Data) error {
	login, err := t.loginIn(next)
	if err != nil {
		return err
	}
	t.record.remember(login)
	if err := t.saveRoot(ctx); err != nil {
		return err
	}
	t.Progress("writing the placeholder")
	t.source.data = next
	return t.save(ctx, t.source)
}

func (t *try) markSwapped(ctx context.Context) error {
	t.root.annotations[adoption.SwappedAt] = time.Now().UTC().Format(time.RFC3339)
	return t.saveRoot(ctx)
}
