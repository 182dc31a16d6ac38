package authz

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/MicahParks/jwkset"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/textfile"
)

const (
	// refetchCooldown bounds the fetches that strangers can cause with made-up key ids.
	refetchCooldown = 10 * time.Second
	// retryCooldown takes its place while there are no keys at all.
	retryCooldown = time.Second
	refreshAfter  = 5 * time.Minute
	// keysLast is how long keys are trusted while their issuer cannot be reached.
	keysLast     = 24 * time.Hour
	fetchTimeout = 5 * time.Second
	// refreshPatience is how long a login waits to learn whether its key was withdrawn.
	refreshPatience = time.Second
)

var errNoKeys = errors.New("fetching keys")

type publicKey struct {
	id, algorithm string
	key           any
}

func (k publicKey) matches(id string) bool { return id == "" || k.id == "" || k.id == id }

// parseKeySet returns the signing keys of a JWKS, and skips keys of other kinds.
func parseKeySet(text []byte) ([]publicKey, error) {
	var set jwkset.JWKSMarshal
	if json.Unmarshal(text, &set) != nil {
		return nil, errors.New(`is not a JSON key set such as {"keys": [...]}; for a cluster, use 'kubectl get --raw /openid/v1/jwks'`)
	}
	var keys []publicKey
	for _, m := range set.Keys {
		if m.D != "" || m.K != "" {
			return nil, errors.New("holds a private or symmetric key; give public keys only")
		}
		m.X5C, m.X5T, m.X5TS256, m.X5U = nil, "", "", "" // The key alone counts, and nothing is fetched for it.
		jwk, err := jwkset.NewJWKFromMarshal(m, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
		if err == nil && m.USE != jwkset.UseEnc && canSign(jwk.Key()) {
			keys = append(keys, publicKey{m.KID, string(m.ALG), jwk.Key()})
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("holds no valid signing key; it needs RSA (2048 bits or more), ECDSA or Ed25519")
	}
	return keys, nil
}

func canSign(key any) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() >= 2048
	case *ecdsa.PublicKey, ed25519.PublicKey:
		return true
	default:
		return false
	}
}

// remoteKeys fetches an issuer's keys when a login needs them.
type remoteKeys struct {
	spec   config.JWTIssuer
	client *http.Client

	mu       sync.Mutex
	keys     []publicKey
	fetched  time.Time
	next     time.Time     // no fetch starts before this
	fetching chan struct{} // closed when the running fetch ends
	err      error         // of the last fetch
}

// get returns the keys. Old ones that have the id will do while the issuer is slow or down.
func (r *remoteKeys) get(ctx context.Context, id string) ([]publicKey, error) {
	r.mu.Lock()
	if time.Since(r.fetched) > keysLast {
		r.keys = nil
	}
	known := slices.ContainsFunc(r.keys, func(k publicKey) bool { return k.matches(id) })
	if (!known || time.Since(r.fetched) > refreshAfter) && r.fetching == nil && !time.Now().Before(r.next) {
		r.fetching = make(chan struct{})
		go r.refresh(context.WithoutCancel(ctx))
	}
	keys, fetching := r.keys, r.fetching
	settled := time.Since(r.fetched) <= refreshAfter || r.err != nil
	r.mu.Unlock()
	if known && settled {
		return keys, nil
	}

	if fetching != nil {
		var impatient <-chan time.Time
		if known {
			impatient = time.After(refreshPatience)
		}
		select {
		case <-fetching:
		case <-impatient:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errNoKeys, ctx.Err())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil && !known {
		return nil, fmt.Errorf("%w: %w", errNoKeys, r.err)
	}
	return r.keys, nil
}

func (r *remoteKeys) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	keys, err := r.fetch(ctx)
	r.client.CloseIdleConnections()

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.keys != nil:
		r.next = time.Now().Add(refetchCooldown)
	case err != nil:
		r.next = time.Now().Add(retryCooldown)
	}
	if r.err = err; err == nil {
		r.keys, r.fetched = keys, time.Now()
	}
	close(r.fetching)
	r.fetching = nil
}

func (r *remoteKeys) fetch(ctx context.Context) ([]publicKey, error) {
	url, err := r.keySetURL(ctx)
	if err != nil {
		return nil, err
	}
	body, err := r.download(ctx, url)
	if err != nil {
		return nil, err
	}
	keys, err := parseKeySet(body)
	if err != nil {
		return nil, fmt.Errorf("%s %w", url, err)
	}
	return keys, nil
}

// keySetURL takes a discovered URL only on the issuer's own origin, since the
// broker dials nothing that the operator did not write.
func (r *remoteKeys) keySetURL(ctx context.Context) (string, error) {
	if r.spec.JWKSURL != "" {
		url, err := endpoint.Parse(r.spec.JWKSURL)
		return withLastSlash(url, r.spec.JWKSURL), err
	}
	issuer, err := endpoint.Parse(r.spec.Issuer)
	if err != nil {
		return "", err
	}
	body, err := r.download(ctx, issuer.String()+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var discovered struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	if json.Unmarshal(body, &discovered) != nil || discovered.Issuer != r.spec.Issuer {
		return "", errors.New("the discovery document is not JSON, or names another issuer")
	}
	url, err := endpoint.Parse(discovered.JWKSURI)
	if err != nil {
		return "", fmt.Errorf("the discovered jwks_uri %w", err)
	}
	if url.Origin() != issuer.Origin() {
		return "", fmt.Errorf("the discovered jwks_uri, %s, is on another host; if you trust it, set it as spec.jwt.jwksURL", url)
	}
	return withLastSlash(url, discovered.JWKSURI), nil
}

// withLastSlash puts back a slash that normalising dropped: servers redirect without it.
func withLastSlash(url endpoint.URL, written string) string {
	if written != "" && written[len(written)-1] == '/' {
		return url.String() + "/"
	}
	return url.String()
}

func (r *remoteKeys) download(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	if r.spec.TokenFile != "" {
		token, err := textfile.ReadKey(r.spec.TokenFile)
		if err != nil {
			return nil, err
		}
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with HTTP %d; if it needs a login, set spec.jwt.tokenFile", url, resp.StatusCode)
	}
	return io.ReadAll(resp.Body)
}
