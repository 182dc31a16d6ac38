package gcp

import (
	"context"
	"crypto/rsa"
	"runtime"
	"sync"

	"filippo.io/keygen"
	"github.com/maypok86/otter/v2"
	"golang.org/x/sync/singleflight"

	"github.com/credbroker/credbroker/internal/limit"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// maxPublicKeys is enough for 10,000 Credentials with two placeholders each. They then take about 10 MiB.
const maxPublicKeys = 20_000

// placeholderKeys derives the placeholders' RSA keys. Each takes a search for primes, so it keeps the public halves.
type placeholderKeys struct {
	public limit.Cache[string, *rsa.PublicKey]
	// searches has a slot for each derivation that callers may wait for, which leaves half the processors to other work.
	searches chan struct{}
	// Operators have a slot of their own, and each key has one place in their queue, however often it is asked for.
	operatorSearch sync.Mutex
	operatorQueue  singleflight.Group
}

func newPlaceholderKeys() *placeholderKeys {
	return &placeholderKeys{
		public:   otter.Must(&otter.Options[string, *rsa.PublicKey]{MaximumSize: maxPublicKeys}),
		searches: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
	}
}

// deriveKey must give the same key in every release, or the placeholders in platforms' Secrets would stop working.
func deriveKey(p placeholder.Placeholder) (*rsa.PrivateKey, error) {
	return keygen.RSA(2048, p.Derive("gcp private key", 32))
}

// privateKey is for an operator, and holds up no caller.
func (k *placeholderKeys) privateKey(p placeholder.Placeholder) (*rsa.PrivateKey, error) {
	key, err, _ := k.operatorQueue.Do(keyIDOf(p), func() (any, error) {
		k.operatorSearch.Lock()
		defer k.operatorSearch.Unlock()
		return deriveKey(p)
	})
	return key.(*rsa.PrivateKey), err
}

// publicKey derives a key once, however many callers wait for it.
func (k *placeholderKeys) publicKey(p placeholder.Placeholder) (*rsa.PublicKey, error) {
	derive := func(context.Context, string) (*rsa.PublicKey, error) {
		k.searches <- struct{}{}
		defer func() { <-k.searches }()
		key, err := deriveKey(p)
		if err != nil {
			return nil, err
		}
		return &rsa.PublicKey{N: key.N, E: key.E}, nil // A pointer into the key would keep its private half.
	}
	return k.public.Get(context.Background(), keyIDOf(p), otter.LoaderFunc[string, *rsa.PublicKey](derive))
}
