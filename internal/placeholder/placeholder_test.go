package placeholder_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var (
	key  = secret.New("0123456789abcdef0123456789abcdef")
	acme = placeholder.New(key, "acme", "acme-hetzner", 1)
)

// Platforms store these values. The expected ones come from RFC 5869's steps, worked apart from this package.
func TestTheDerivationNeverChanges(t *testing.T) {
	const id = "4gimobsrbtk7vxhi"
	for got, want := range map[string]string{
		acme.ID():              id,
		acme.Name():            "credbroker-" + id,
		acme.KeyID():           "CRBK" + strings.ToUpper(id),
		acme.Secret().Reveal(): "credbroker" + id + "ppxtz5o7cogzjnehsxsm4w4jsozwqkqkv74w73",
		acme.UUID().Reveal():   "c0edbe19-0c70-8651-0cd5-fadce8d77704",
		acme.AccessKey():       "SCWCREDBROKER4S7XCNG",
		hex.EncodeToString(acme.Derive("other", 4)): "7aa98d60",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestEveryInputChangesThePlaceholder(t *testing.T) {
	for name, other := range map[string]placeholder.Placeholder{
		"key":      placeholder.New(secret.New(key.Reveal()+"0"), "acme", "acme-hetzner", 1),
		"tenant":   placeholder.New(key, "globex", "acme-hetzner", 1),
		"name":     placeholder.New(key, "acme", "acme-aws", 1),
		"version":  placeholder.New(key, "acme", "acme-hetzner", 2),
		"boundary": placeholder.New(key, "acmeacme", "-hetzner", 1),
	} {
		if other.ID() == acme.ID() || other.HasSecret(acme.Secret().Reveal()) {
			t.Errorf("another %s gives the same placeholder", name)
		}
	}
}

func TestOnlyTheWholeSecretMatches(t *testing.T) {
	whole := acme.Secret().Reveal()
	if !acme.HasSecret(whole) {
		t.Error("the secret does not match")
	}
	for _, text := range []string{"", whole[:63], whole + "a", strings.ToUpper(whole), acme.Name()} {
		if acme.HasSecret(text) {
			t.Errorf("%q matches", text)
		}
	}
	var zero placeholder.Placeholder
	if zero.HasSecret(zero.Secret().Reveal()) {
		t.Error("the zero Placeholder has a secret that anyone can work out")
	}
	if printed := fmt.Sprintf("%v %+v %#v", acme, acme, acme); strings.Contains(printed, acme.ID()) {
		t.Errorf("printing shows the placeholder: %s", printed)
	}
}

func TestFindAndRedact(t *testing.T) {
	whole := acme.Secret().Reveal()
	for text, redacted := range map[string]string{
		"Bearer " + whole:                   "Bearer [placeholder]",
		"Bearer " + whole[:40]:              "Bearer [placeholder]",
		acme.Name() + "@project.example":    "[placeholder]@project.example",
		"Credential=" + acme.KeyID() + "/1": "Credential=[placeholder]/1",
		whole + " " + acme.Name():           "[placeholder] [placeholder]",
	} {
		if id, ok := placeholder.Find(text); !ok || id != acme.ID() {
			t.Errorf("Find(%q) = %q, %v", text, id, ok)
		}
		if got := placeholder.Redact(text); got != redacted {
			t.Errorf("Redact(%q) = %q", text, got)
		}
	}
	for _, text := range []string{"", "credbroker", "credbroker-placeholder", "credbroker-machinecontrollers", "AKIA" + acme.KeyID()[4:]} {
		if _, ok := placeholder.Find(text); ok || placeholder.Redact(text) != text {
			t.Errorf("%q is taken for a placeholder", text)
		}
	}
}

func TestAUUIDIsFoundButProvedOnlyWhole(t *testing.T) {
	whole := acme.UUID().Reveal()
	for _, text := range []string{whole, whole[:32], whole[:35] + "x"} {
		id, _ := placeholder.Find("key " + text)
		if id != acme.ID() || !placeholder.HoldsSecret(text) || acme.HasUUID(text) != (text == whole) {
			t.Errorf("%s has the id %q, and matches: %v", text, id, acme.HasUUID(text))
		}
	}
	if got := placeholder.Redact("/a/" + whole + "/b"); got != "/a/[placeholder]/b" {
		t.Errorf("redacting gave %s", got)
	}
	if _, found := placeholder.Find(whole[:14] + "4" + whole[15:]); found {
		t.Error("a random UUID was taken for a placeholder")
	}
	var zero placeholder.Placeholder
	if zero.HasUUID(zero.UUID().Reveal()) {
		t.Error("the zero Placeholder has a UUID that anyone can work out")
	}
}
