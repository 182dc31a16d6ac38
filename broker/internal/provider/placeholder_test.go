package provider

import (
	"net/http"
	"testing"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

// once accepts only the first request that it is asked about.
type once struct {
	PlaceholderOwner
	asked int
}

func (o *once) VerifyRequest(placeholder.Placeholder, Proof) bool {
	o.asked++
	return o.asked == 1
}

func TestAVerifierRemembersOnlyTheSameProof(t *testing.T) {
	own, other := placeholder.New(secret.New("key"), "acme", "acme", 1), placeholder.New(secret.New("key"), "acme", "acme", 2)
	proof := func() Proof {
		return Proof{Method: http.MethodPost, URL: "https://api.test/", Header: http.Header{"Authorization": {"x"}}, Length: 1, BodySHA256: "00"}
	}
	var v Verifier
	owner := &once{}
	for try := range 2 {
		if !v.Verify(owner, own, proof()) {
			t.Fatalf("try %d was refused", try)
		}
	}
	if v.Verify(owner, other, proof()) {
		t.Error("the proof passed for another placeholder")
	}
	for i, change := range []func(*Proof){
		func(p *Proof) { p.Method = http.MethodPut },
		func(p *Proof) { p.URL += "x" },
		func(p *Proof) { p.Header.Set("Authorization", "y") },
		func(p *Proof) { p.Header.Set("X-Amz-Target", "y") },
		func(p *Proof) { p.Length++ },
		func(p *Proof) { p.BodySHA256 = "" },
	} {
		changed := proof()
		change(&changed)
		if v.Verify(owner, own, changed) {
			t.Errorf("change %d passed unverified", i)
		}
	}
}
