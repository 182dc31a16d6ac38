package relay

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/secret"
	_ "github.com/credbroker/credbroker/internal/seeded"
)

const token = "tok/en+with<odd>&chars=0123456789"

func masked(body io.Reader, size int) (string, error) {
	var out bytes.Buffer
	_, err := newMask([]secret.Value{secret.New(token)}).copy(make([]byte, size), body, func(part []byte) error {
		out.Write(part)
		return nil
	})
	return out.String(), err
}

// Wherever the reads fall, each form of the secret is masked, and nothing else changes.
func TestMaskAcrossReads(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var text, want strings.Builder
		for range rapid.IntRange(0, 6).Draw(t, "echoes") {
			filler := " " + rapid.StringMatching(`[a-z *]{0,200}`).Draw(t, "filler") + " "
			form := rapid.SampledFrom(formsOf(token)[:8]).Draw(t, "form")
			text.WriteString(form + filler)
			want.WriteString(strings.Repeat("*", len(form)) + filler)
		}
		var parts []io.Reader
		for rest := text.String(); rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "read")
			parts, rest = append(parts, strings.NewReader(rest[:n])), rest[n:]
		}
		if got, err := masked(io.MultiReader(parts...), rapid.IntRange(1, 500).Draw(t, "buffer")); err != nil || got != want.String() {
			t.Fatalf("got %q (%v), want %q", got, err, want.String())
		}
	})
}

func TestMaskInsideBase64(t *testing.T) {
	for _, prefix := range []string{"", "x", "xy", "Bearer "} {
		got, _ := masked(strings.NewReader(base64.StdEncoding.EncodeToString([]byte(prefix+token+"\n"))), 64)
		if left := len(strings.ReplaceAll(got, "*", "")); left > (len(prefix)+7)*4/3 {
			t.Errorf("after %q: %s", prefix, got)
		}
	}
}

func TestBrokenReplyKeepsHalfASecretBack(t *testing.T) {
	cut := errors.New("cut")
	got, err := masked(io.MultiReader(strings.NewReader(strings.Repeat(".", 300)+token[:len(token)-1]), iotest.ErrReader(cut)), 1000)
	if !errors.Is(err, cut) || got == "" || strings.Trim(got, ".") != "" {
		t.Errorf("got %q, %v", got, err)
	}
}
