package aws

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"net/url"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var _ provider.PlaceholderOwner = (*minter)(nil)

// Placeholder has no session token, even if the root has one, since few controllers could send it.
func (*minter) Placeholder(p placeholder.Placeholder, _ func() (root.Root, error)) (map[string]string, error) {
	return map[string]string{accessKeyID.Name: p.KeyID(), secretAccessKey.Name: placeholderSecret(p, "").Reveal()}, nil
}

// placeholderSecret returns the secret access key that goes with a session token, or with none.
// Like AWS's own, it is 40 characters of base64. Platforms store it, so its derivation must never change.
func placeholderSecret(p placeholder.Placeholder, token string) secret.Value {
	purpose := "aws secret access key"
	if token != "" {
		purpose += " of the session " + token
	}
	return secret.New(base64.StdEncoding.EncodeToString(p.Derive(purpose, 30)))
}

// VerifyRequest checks a signature by the placeholder, or by one of its sessions. A session's token
// needs no check of its own: nobody has the secret for a token that the broker did not write.
// Inspect checks the signature's time, so that the holder of a right placeholder is told of its clock.
func (*minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	target, err := url.Parse(proof.URL)
	if err != nil || p.IsZero() {
		return false
	}
	r := &http.Request{
		Method: proof.Method, URL: target, Host: target.Host, Header: proof.Header, ContentLength: proof.Length,
	}
	signature, err := sigv4.Parse(r)
	if err != nil || signature.KeyID != p.KeyID() || !signature.Covers(r.Header) {
		return false
	}
	payloadHash := cmp.Or(sigv4.StatedHash(signature.Service, r.Header), proof.BodySHA256)
	key := placeholderSecret(p, r.Header.Get(sigv4.TokenHeader))
	return payloadHash != "" && signature.MatchesHash(r, payloadHash, key)
}
