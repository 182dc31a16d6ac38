package snapshot

import (
	"fmt"
	"slices"
	"testing"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/internal/ref"
)

func twoIssuers(t *testing.T) *Loader {
	t.Helper()
	return load(t, "", parse(t, issuerKind, "other", issuerSpec("other", "")),
		parse(t, issuerKind, "platform", issuerSpec("platform", "")))
}

func callerOf(t *testing.T, l *Loader, issuer, subject string) authz.Caller {
	t.Helper()
	caller, err := l.Current().Policy.Suppose(issuer, subject)
	if err != nil {
		t.Fatal(err)
	}
	return caller
}

func put(l *Loader, resources ...*Resource) { l.Apply(Change{Put: resources}) }

func TestAChangeWakesOnlyThoseThatItConcerns(t *testing.T) {
	l := twoIssuers(t)
	streams := map[string]*Subscription{
		"all":     l.Subscribe(callerOf(t, l, "platform", "x:one"), ref.Ref{}),
		"name":    l.Subscribe(callerOf(t, l, "platform", "x:one"), ref.Ref{Name: "a"}),
		"role":    l.Subscribe(callerOf(t, l, "platform", "x:one"), ref.Ref{Kind: ref.Role, Name: role("b")}),
		"two":     l.Subscribe(callerOf(t, l, "platform", "x:two"), ref.Ref{}),
		"foreign": l.Subscribe(callerOf(t, l, "other", "x:one"), ref.Ref{}),
		"closed":  l.Subscribe(callerOf(t, l, "platform", "x:one"), ref.Ref{}),
	}
	streams["closed"].Close()
	for step, c := range []struct {
		change *Resource
		want   []string
	}{
		{parse(t, issuerKind, "other", issuerSpec("other", "")), nil},
		{parse(t, issuerKind, "other", issuerSpec("moved", "")), []string{"foreign"}},
		{yieldOf(t, "fleet", "a", `{issuer: platform, subject: "x:one"}`, ""), []string{"all", "name"}},
		{yieldOf(t, "fleet", "b", `{issuer: platform, subject: "x:*e"}`, ""), []string{"all", "role"}},
		{yieldOf(t, "fleet", "a", `{issuer: platform, subject: "x:two"}`, ""), []string{"all", "name", "two"}},
		{yieldOf(t, "fleet", "c", `{issuer: platform, subject: "x:o"}`, "c"), nil},
	} {
		put(l, c.change)
		for name, s := range streams {
			if woken := isWoken(s); woken != slices.Contains(c.want, name) {
				t.Errorf("step %d: woken is %v for %s", step, woken, name)
			}
		}
	}
}

func TestASubscriptionSaysWhenItCannotNameTheChanges(t *testing.T) {
	l := twoIssuers(t)
	s := l.Subscribe(callerOf(t, l, "platform", "mc"), ref.Ref{})
	want := func(names int, complete bool) {
		t.Helper()
		if state, changed, is := s.Take(); state != l.Current() || len(changed) != names || is != complete {
			t.Fatalf("%d names, and complete is %v; want %d and %v", len(changed), is, names, complete)
		}
	}
	var fleet []*Resource
	for i := range maxNoted + 1 {
		fleet = append(fleet, yieldOf(t, "fleet", fmt.Sprint("t", i), "{issuer: platform, subject: mc}", ""))
	}
	put(l, fleet...)
	want(0, false)
	s.Follow(callerOf(t, l, "other", "mc"))
	want(0, false)
	put(l, yieldOf(t, "fleet", "a", "{issuer: other, subject: mc}", ""))
	want(1, true)
	put(l, parse(t, issuerKind, "other", issuerSpec("moved", "")))
	want(0, false)
}
