package sigv4

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/secret"
)

// s3Example is the upload in AWS's guide to signing requests to S3. Its path has a character that must be escaped.
func s3Example() *http.Request {
	r := httptest.NewRequest(http.MethodPut, "https://examplebucket.s3.amazonaws.com/test%24file.text", http.NoBody)
	r.Header = http.Header{
		"Date":                {"Fri, 24 May 2013 00:00:00 GMT"},
		"X-Amz-Storage-Class": {"REDUCED_REDUNDANCY"},
		DateHeader:            {"20130524T000000Z"},
		PayloadHeader:         {Hash([]byte("Welcome to Amazon S3."))},
		"Authorization": {"AWS4-HMAC-SHA256 Credential=EXAMPLE/20130524/us-east-1/s3/aws4_request," +
			"SignedHeaders=date;host;x-amz-content-sha256;x-amz-date;x-amz-storage-class," +
			"Signature=98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"},
	}
	return r
}

func TestEveryPartOfASignatureCounts(t *testing.T) {
	matches := func(r *http.Request) bool {
		s, err := Parse(r)
		key := secret.New("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
		return err == nil && s.Covers(r.Header) && s.MatchesHash(r, StatedHash(s.Service, r.Header), key)
	}
	if !matches(s3Example()) {
		t.Fatal("AWS's example does not match")
	}
	claim := func(old, replacement string) func(*http.Request) {
		return func(r *http.Request) {
			r.Header.Set("Authorization", strings.Replace(r.Header.Get("Authorization"), old, replacement, 1))
		}
	}
	for name, change := range map[string]func(*http.Request){
		"method":              func(r *http.Request) { r.Method = http.MethodDelete },
		"host":                func(r *http.Request) { r.Host = "other.s3.amazonaws.com" },
		"path":                func(r *http.Request) { r.URL.Path = "/other" },
		"query":               func(r *http.Request) { r.URL.RawQuery = "acl" },
		"unreadable query":    func(r *http.Request) { r.URL.RawQuery = "acl;x" },
		"payload":             func(r *http.Request) { r.Header.Set(PayloadHeader, UnsignedPayload) },
		"signed header":       func(r *http.Request) { r.Header.Set("X-Amz-Storage-Class", "GLACIER") },
		"unsigned header":     func(r *http.Request) { r.Header.Set("X-Amz-Acl", "public-read") },
		"time":                func(r *http.Request) { r.Header.Set(DateHeader, "20130524T000001Z") },
		"second signature":    func(r *http.Request) { r.Header.Add("Authorization", "other") },
		"day":                 claim("/20130524/", "/20130525/"),
		"region":              claim("us-east-1", "us-east-2"),
		"host is not claimed": claim("host;", ""),
	} {
		r := s3Example()
		change(r)
		if matches(r) {
			t.Errorf("%s: the changed request matches", name)
		}
	}
}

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
