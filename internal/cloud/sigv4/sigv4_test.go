package sigv4

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
)

// Nothing that the fuzzer makes up is signed by the key.
func FuzzSignature(f *testing.F) {
	f.Add("AWS4-HMAC-SHA256 Credential=ID/20260101/eu-west-1/sts/aws4_request, SignedHeaders=host;x-amz-date, Signature=00", "20260101T000000Z")
	f.Add("AWS4-HMAC-SHA256 Credential=////aws4_request,SignedHeaders=authorization,Signature=", "00010101T000000Z")
	f.Fuzz(func(t *testing.T, authorization, date string) {
		r := httptest.NewRequest(http.MethodPost, "/", http.NoBody)
		r.Header.Set("Authorization", authorization)
		r.Header.Set("X-Amz-Date", date)
		if s, err := Parse(r); err == nil && s.Matches(r, nil, secret.New("key")) {
			t.Errorf("%q matches", authorization)
		}
	})
}
