// Package sigv4 checks AWS signatures, by signing the request again with the AWS SDK.
package sigv4

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/credbroker/credbroker/internal/secret"
)

var errMalformed = errors.New("the request has no Signature Version 4 in its Authorization and X-Amz-Date headers")

// A Signature is what a request claims. Nothing in it is true until Matches says so.
type Signature struct {
	KeyID, Region, Service string
	Time                   time.Time

	headers []string
	mac     string
}

// Parse reads a request's signature. The region may be any text, since SDKs sign what they are given.
func Parse(r *http.Request) (Signature, error) {
	s, ok := parseHeader(r.Header.Get("Authorization"))
	var err error
	s.Time, err = time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if !ok || err != nil {
		return Signature{}, errMalformed
	}
	return s, nil
}

func parseHeader(header string) (s Signature, ok bool) {
	rest, ok1 := strings.CutPrefix(header, "AWS4-HMAC-SHA256 Credential=")
	rest, mac, ok2 := cutLast(rest, "Signature=")
	rest, headers, ok3 := cutLast(strings.TrimRight(rest, ", "), "SignedHeaders=")
	rest, ok4 := strings.CutSuffix(strings.TrimRight(rest, ", "), "/aws4_request")
	rest, service, ok5 := cutLast(rest, "/")
	scope := strings.SplitN(rest, "/", 3) // key id, date, region
	if !ok1 || !ok2 || !ok3 || !ok4 || !ok5 || len(scope) != 3 {
		return Signature{}, false
	}
	return Signature{
		KeyID: scope[0], Region: scope[2], Service: service, headers: strings.Split(headers, ";"),
		mac: mac,
	}, true
}

func cutLast(s, sep string) (before, after string, found bool) {
	i := strings.LastIndex(s, sep)
	if i < 0 {
		return s, "", false
	}
	return s[:i], s[i+len(sep):], true
}

// Matches reports whether the holder of key signed this request and body. The
// caller checks the time.
func (s Signature) Matches(r *http.Request, body []byte, key secret.Value) bool {
	again := &http.Request{
		Method: r.Method, Host: r.Host, Header: make(http.Header, len(s.headers)+1),
		URL: &url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery},
	}
	for name, values := range r.Header {
		if name != "Content-Length" && slices.Contains(s.headers, strings.ToLower(name)) {
			again.Header[name] = slices.Clone(values)
		}
	}
	if slices.Contains(s.headers, "content-length") {
		again.ContentLength = int64(len(body))
	}
	sum := sha256.Sum256(body)
	keys := aws.Credentials{AccessKeyID: s.KeyID, SecretAccessKey: key.Reveal()}
	// A new Signer each time: one that is kept caches keys by the caller's region, without bound.
	if v4.NewSigner().SignHTTP(r.Context(), keys, again, hex.EncodeToString(sum[:]), s.Service, s.Region,
		s.Time) != nil {
		return false
	}
	_, want, ok := cutLast(again.Header.Get("Authorization"), "Signature=")
	return ok && !key.Empty() && hmac.Equal([]byte(want), []byte(s.mac))
}
