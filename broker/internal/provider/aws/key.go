package aws

import (
	"fmt"
	"sync"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/credbroker/credbroker/broker/internal/mask"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/secret"
)

// A signingKey is the State of every session: what relayed calls are signed with.
type signingKey struct {
	id            string
	secret, token secret.Value

	once    sync.Once
	matcher *mask.Matcher
}

func keyOf(s *provider.Session) *signingKey { return s.State.(*signingKey) }

func (k *signingKey) reveal() sdk.Credentials {
	return sdk.Credentials{AccessKeyID: k.id, SecretAccessKey: k.secret.Reveal(), SessionToken: k.token.Reveal()}
}

// mask finds the key's secrets. It is built for a session's first request, and serves all of them.
func (k *signingKey) mask() *mask.Matcher {
	k.once.Do(func() { k.matcher = mask.New(k.secret, k.token) })
	return k.matcher
}

// maskForRefusal also finds what AWS quotes when it refuses a signature. S3 quotes the signature, with
// which the request could be made again, and spells the signed headers out a second time, byte by byte.
func (k *signingKey) maskForRefusal(signature string) *mask.Matcher {
	spelledOut := fmt.Sprintf("% x", k.token.Reveal())
	return mask.New(k.secret, k.token, secret.New(spelledOut), secret.New(signature))
}
