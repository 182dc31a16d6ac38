package root

import (
	"encoding/base64"
	"regexp"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
)

// base64(1) wraps its output, so no line of the key is whole in it.
func TestACopyOfAWrappedDocumentIsFound(t *testing.T) {
	line := strings.Repeat("Ab1+", 16)
	document := `{"private_key": "-----BEGIN PRIVATE KEY-----\n` + line + `\n-----END PRIVATE KEY-----\n"}`
	wrapped := regexp.MustCompile(`.{76}`).ReplaceAllString(base64.StdEncoding.EncodeToString([]byte(document)), "$0\n")
	fields := Declared("gcp", Field{Name: "SERVICE_ACCOUNT"})
	r, err := Assemble(fields, func(f Field) (secret.Value, error) { return f.Parse([]byte(wrapped)) }, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{wrapped, document} {
		if _, found := r.In(text); !found {
			t.Errorf("the root was not found in %q", text)
		}
	}
}
