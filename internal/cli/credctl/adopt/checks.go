package adopt

import (
	"context"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

// checkMove finds all that speaks against a swap, and writes nothing.
func (t *try) checkMove(ctx context.Context, login *rootform.Root) error {
	if err := t.checkForm(login); err != nil {
		return err
	}
	if t.source.isImmutable() {
		return t.refuseImmutable()
	}
	if keys := login.PinnedCAs(); keys != nil && !t.RemoveCA {
		t.object("pinned-ca", "the key %s pins a CA, so controllers would not trust their agents; "+
			"--remove-ca leaves it only with the root", strings.Join(keys, " and "))
	}
	for key, value := range t.source.data {
		if strings.Contains(strings.ToLower(key), "thumbprint") && len(value) > 0 {
			t.object("thumbprint", "the key %s pins a certificate, which no agent has; remove it", key)
		}
	}
	if t.IsSelected && t.record.Refused == t.attempt() {
		t.object("password", "the cloud has refused this password, and more tries could lock the account; "+
			"name the Secret to try it again")
	}
	if owner := metav1.GetControllerOf(t.source.object); owner != nil {
		t.warn("the %s %s controls %s, and may write the root back", owner.Kind, owner.Name, t.From)
	}
	if err := t.checkNotRead(ctx); err != nil {
		return err
	}
	namespaces, err := t.checkPlatforms(ctx)
	if err != nil {
		return err
	}
	if err := t.checkPods(ctx, namespaces); err != nil {
		return err
	}
	return t.objections()
}

func (t *try) refuseImmutable() error {
	return t.refuse("immutable", "%s is immutable; create it again without that", t.From)
}

func (t *try) refuseWorkloadIdentity() error {
	return t.refuse("workload-identity", "%s is for workload identity, and holds no long-lived key; leave it", t.From)
}

// checkForm refuses a login that the broker would not make, or that cannot be rewritten.
func (t *try) checkForm(login *rootform.Root) error {
	if login.IsWorkloadIdentity() {
		return t.refuseWorkloadIdentity()
	}
	if err := login.Check(t.credential); err != nil {
		return t.refuse("form", "in %s, %v", t.From, err)
	}
	// Only the broker knows the placeholder, and only once the root is there. Any other values show the same faults.
	samples := map[string]string{}
	for field, isSecret := range login.Login() {
		if isSecret {
			samples[field] = "a-sample-of-a-placeholder"
		}
	}
	if len(samples) == 0 {
		return t.refuse("form", "%s holds no key for the Credential %s, whose provider is %s; it has %s",
			t.From, t.credential.Name, t.credential.Provider(), login.Form())
	}
	next, _, err := rootform.Rewrite(t.record.Provider, t.source.data, t.record.Entry, samples)
	if err != nil {
		return t.refuse("form", "in %s, %v", t.From, err)
	}
	for _, left := range rootform.Secrets(t.record.Provider, next) {
		if !slices.Contains(slices.Collect(maps.Values(samples)), left.Reveal()) {
			t.warn("%s has a further login, such as another cloud or profile, which stays real", t.From)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(next)) {
		if scan.NamesSecret(key) && !rootform.Wants(t.record.Provider, key) && len(next[key]) > 0 {
			t.warn("the key %s of %s is no part of the root, and stays real", key, t.From)
		}
	}
	return nil
}
