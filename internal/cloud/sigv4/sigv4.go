// Package sigv4 makes and checks AWS signatures. It checks one by signing the request again with the AWS SDK.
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

// The headers of a signed request, besides Authorization.
const (
	DateHeader  = "X-Amz-Date"
	TokenHeader = "X-Amz-Security-Token" //nolint:gosec // This is a header's name.
)

// window is how far from the present AWS lets a signature's time be.
const window = 15 * time.Minute

var errMalformed = errors.New("the request has no Signature Version 4 in its Authorization and X-Amz-Date headers")

// A Signature is what a request claims. Nothing in it is true until Matches or MatchesHash says so.
type Signature struct {
	KeyID, Region, Service string
	Time                   time.Time
	// MAC is the signature proper, in hex.
	MAC string

	day     string
	headers []string
}

// Parse reads a request's signature. The region may be any text, since SDKs sign what they are given.
func Parse(r *http.Request) (Signature, error) {
	s, ok := parseHeader(r.Header.Get("Authorization"))
	var err error
	s.Time, err = time.Parse("20060102T150405Z", r.Header.Get(DateHeader))
	if !ok || err != nil || len(r.Header["Authorization"]) > 1 {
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
		KeyID: scope[0], Region: scope[2], Service: service, MAC: mac,
		day: scope[1], headers: strings.Split(headers, ";"),
	}, true
}

func cutLast(s, sep string) (before, after string, found bool) {
	i := strings.LastIndex(s, sep)
	if i < 0 {
		return s, "", false
	}
	return s[:i], s[i+len(sep):], true
}

// IsCurrent reports whether AWS would accept the signature's time.
func (s Signature) IsCurrent() bool { return time.Since(s.Time).Abs() <= window }

// Covers reports whether the signature claims every X-Amz- header of a request. Such a header can name the action.
func (s Signature) Covers(header http.Header) bool {
	signed := s.signedHeaders()
	for name := range header {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "x-amz-") && !signed[name] {
			return false
		}
	}
	return true
}

func (s Signature) signedHeaders() map[string]bool {
	signed := make(map[string]bool, len(s.headers))
	for _, name := range s.headers {
		signed[name] = true
	}
	return signed
}

// Matches reports whether the holder of key signed this request and body. The caller checks the time.
func (s Signature) Matches(r *http.Request, body []byte, key secret.Value) bool {
	whole := *r
	whole.ContentLength = int64(len(body))
	return s.MatchesHash(&whole, Hash(body), key)
}

// MatchesHash is Matches for a body that is known only by its payload hash and the request's ContentLength.
func (s Signature) MatchesHash(r *http.Request, payloadHash string, key secret.Value) bool {
	if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
		return false // The signer would skip the part that it cannot read.
	}
	again := &http.Request{
		Method: r.Method, Host: r.Host, Header: http.Header{},
		URL: &url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path, RawPath: r.URL.RawPath, RawQuery: r.URL.RawQuery},
	}
	signed := s.signedHeaders()
	for name, values := range r.Header {
		// In lower case, the signer also takes the headers that it would leave out, such as User-Agent.
		lower := strings.ToLower(name)
		if signed[lower] && name != DateHeader {
			again.Header[lower] = slices.Clone(values)
		}
	}
	if signed["content-length"] {
		again.ContentLength = r.ContentLength
	}
	keys := aws.Credentials{AccessKeyID: s.KeyID, SecretAccessKey: key.Reveal()}
	if err := Sign(again, keys, payloadHash, s.Service, s.Region, s.Time); err != nil {
		return false
	}
	// The signer always signs the host and the date, so a list that lacks either one differs from its own.
	want, ok := parseHeader(again.Header.Get("Authorization"))
	sameClaims := ok && want.day == s.day && slices.Equal(want.headers, s.headers)
	return sameClaims && !key.Empty() && hmac.Equal([]byte(want.MAC), []byte(s.MAC))
}

// Sign signs a request's host, path, query and headers, and puts its query in the canonical order.
func Sign(r *http.Request, keys aws.Credentials, payloadHash, service, region string, at time.Time) error {
	// A new Signer each time: one that is kept caches keys by the caller's region, without bound.
	signer := v4.NewSigner(func(o *v4.SignerOptions) {
		o.DisableURIPathEscaping = service == "s3" // All other services sign the escaped path, escaped again.
	})
	return signer.SignHTTP(r.Context(), keys, r, payloadHash, service, region, at)
}

// Hash returns the payload hash of a body.
func Hash(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}
