package sessions

import (
	"context"
	"testing"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/store"
)

// A minterFunc is a provider whose root has no fields.
type minterFunc func(context.Context) (*provider.Session, error)

func (minterFunc) Fields() []root.Field { return nil }

func (f minterFunc) Mint(ctx context.Context, _ authz.Grant, _ root.Root) (*provider.Session, error) {
	return f(ctx)
}

func tryOnce(t *testing.T, minter minterFunc) error {
	t.Helper()
	c := New(Options{})
	defer c.Close()
	m := &mint{cache: c, entry: &snapshot.Entry{Doc: &config.Credential{}, Minter: minter}}
	_, err := m.try(t.Context())
	return err
}

func TestBareContextErrorIsTransient(t *testing.T) {
	for _, bare := range []error{context.DeadlineExceeded, context.Canceled} {
		err := tryOnce(t, func(context.Context) (*provider.Session, error) { return nil, bare })
		if failure := fault.From(err); failure.Reason != fault.UpstreamUnavailable || failure.RetryAfter == 0 {
			t.Errorf("%v became %#v", bare, failure)
		}
	}
}

func TestSessionThatOutlivesRevocationIsRefused(t *testing.T) {
	for life, wantRefusal := range map[time.Duration]bool{24*time.Hour + time.Minute: false, store.LongestLife: true} {
		err := tryOnce(t, func(context.Context) (*provider.Session, error) {
			return &provider.Session{Expires: time.Now().Add(life)}, nil
		})
		if (err != nil) != wantRefusal {
			t.Errorf("a session of %v: %v", life, err)
		}
	}
}
