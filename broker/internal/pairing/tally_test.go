package pairing

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/endpoint"
)

func TestTallyAbsorbsOnlyWhatLeavesTheListAsItIs(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The seed makes a failure repeat.
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	ca := string(throwaway.NewCA().PEM)
	newEntry := func() *snapshot.Entry {
		url, err := endpoint.Parse(pick("https://a.test/v1", "https://a.test/v2", "https://a.test:8443", "https://b.test"))
		if err != nil {
			t.Fatal(err)
		}
		doc := &config.Credential{Tenant: pick("acme", "globex", "initech"), Endpoints: []endpoint.URL{url}}
		doc.Spec.CABundle = pick("", ca, ca, ca)
		return &snapshot.Entry{Doc: doc}
	}
	slots := make([]*snapshot.Entry, 8)
	present := func() []*snapshot.Entry {
		return slices.DeleteFunc(slices.Clone(slots), func(e *snapshot.Entry) bool { return e == nil })
	}

	const steps = 2000
	tally, digest, absorbed := NewTally(nil), DigestOf(NewList(nil)), 0
	for step := range steps {
		at := random.IntN(len(slots))
		old := slots[at]
		slots[at] = nil
		if old == nil || random.IntN(2) == 0 {
			slots[at] = newEntry()
		}
		now := DigestOf(NewList(present()))
		if !tally.Replace(old, slots[at]) {
			tally, digest = NewTally(present()), now
			continue
		}
		absorbed++
		if now != digest {
			t.Fatalf("step %d changed the list, and the tally says that it did not", step)
		}
	}
	if absorbed < steps/20 {
		t.Errorf("only %d of %d changes were absorbed", absorbed, steps)
	}
}
