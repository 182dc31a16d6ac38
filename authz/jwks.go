package authz

import (
	"context"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/MicahParks/jwkset"
)

const (
	// refetchCooldown bounds the fetches that strangers can cause with made-up key ids.
	refetchCooldown = 10 * time.Second
	// retryCooldown takes its place while there are no keys at all.
	retryCooldown = time.Second
	refreshAfter  = 5 * time.Minute
	// maxKeyAge is how long keys are trusted while their issuer cannot be reached.
	maxKeyAge    = 24 * time.Hour
	fetchTimeout = 5 * time.Second
	// refreshWait is how long a login waits to learn whether its key was withdrawn.
	refreshWait = time.Second
)

var errIssuerUnavailable = errors.New("asking the issuer")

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

type fetchFunc func(context.Context) ([]publicKey, error)

// remoteKeys fetches an issuer's keys when a login needs them.
type remoteKeys struct {
	fetch fetchFunc

	mu       sync.Mutex
	keys     []publicKey
	fetched  time.Time
	next     time.Time     // no fetch starts before this
	fetching chan struct{} // closed when the running fetch ends
	err      error         // of the last fetch
}

func (r *remoteKeys) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return id != "" && slices.ContainsFunc(r.keys, func(k publicKey) bool { return k.id == id })
}

// get returns the keys. Old ones that have the id will do while the issuer is slow or down.
func (r *remoteKeys) get(ctx context.Context, id string) ([]publicKey, error) {
	r.mu.Lock()
	if time.Since(r.fetched) > maxKeyAge {
		r.keys = nil
	}
	known := slices.ContainsFunc(r.keys, func(k publicKey) bool { return k.matches(id) })
	isFresh := time.Since(r.fetched) <= refreshAfter
	mayFetch := r.fetching == nil && !time.Now().Before(r.next)
	if (!known || !isFresh) && mayFetch {
		r.fetching = make(chan struct{})
		go r.refresh(context.WithoutCancel(ctx))
	}
	keys, fetching := r.keys, r.fetching
	settled := isFresh || r.err != nil // After a failed fetch, logins do not wait for the next.
	r.mu.Unlock()
	if known && settled {
		return keys, nil
	}

	if fetching != nil {
		var timeout <-chan time.Time
		if known {
			timeout = time.After(refreshWait)
		}
		select {
		case <-fetching:
		case <-timeout:
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errIssuerUnavailable, ctx.Err())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil && !known {
		return nil, fmt.Errorf("%w: %w", errIssuerUnavailable, r.err)
	}
	return r.keys, nil
}

func (r *remoteKeys) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	keys, err := r.fetch(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.keys != nil:
		r.next = time.Now().Add(refetchCooldown)
	case err != nil:
		r.next = time.Now().Add(retryCooldown)
	}
	r.err = err
	if err == nil {
		r.keys, r.fetched = keys, time.Now()
	}
	close(r.fetching)
	r.fetching = nil
}
