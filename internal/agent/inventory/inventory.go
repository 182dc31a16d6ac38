// Package inventory keeps the list of Credentials that the broker says this caller may use.
// The list only chooses what to ask for: every credential comes from a decision of the broker's.
package inventory

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// Cooldown is how old a list must be before a request fetches a new one. It bounds what refused requests cost.
	Cooldown     = time.Second
	fetchTimeout = 10 * time.Second
)

// A List is one answer of the broker's. It never changes, and callers must not change its slices.
type List struct {
	// askedAt is when the fetch began.
	askedAt time.Time
	all     []*pb.CredentialInfo
	served  map[string][]*pb.CredentialInfo // by provider
}

// Served returns the Credentials of a provider that the agent serves, in the order of --credential.
// Each has at least one endpoint. A nil List has none.
func (l *List) Served(provider string) []*pb.CredentialInfo {
	if l == nil {
		return nil
	}
	return l.served[provider]
}

// ServesOnly reports whether there are Credentials to serve, and all of them are of one provider.
func (l *List) ServesOnly(provider string) bool {
	if len(l.Served(provider)) == 0 {
		return false
	}
	for other, infos := range l.served {
		if other != provider && len(infos) > 0 {
			return false
		}
	}
	return true
}

// Named is Served for the Credential with one name. The result has that one, or is empty.
func (l *List) Named(provider, name string) []*pb.CredentialInfo {
	for _, info := range l.Served(provider) {
		if info.GetName() == name {
			return []*pb.CredentialInfo{info}
		}
	}
	return nil
}

// All returns the caller's Credentials, including those that the agent does not serve.
func (l *List) All() []*pb.CredentialInfo { return l.all }

// An Inventory holds the latest List, and fetches newer ones.
type Inventory struct {
	broker     *client.Client
	providers  []string
	references []string
	onFetch    func(*List)

	current  atomic.Pointer[List]
	fetching chan struct{} // held by the one call that asks the broker
}

// New returns an Inventory that serves the Credentials of the given providers. If there are references,
// it serves only the Credentials that they name. It calls onFetch with each new List, one at a time.
func New(broker *client.Client, providers, references []string, onFetch func(*List)) *Inventory {
	return &Inventory{
		broker: broker, providers: providers, references: references, onFetch: onFetch,
		fetching: make(chan struct{}, 1),
	}
}

// Current returns the latest List, or nil if the broker has never answered.
func (v *Inventory) Current() *List { return v.current.Load() }

// Fetch returns a List that was asked for after since. Calls that wait together share one answer.
func (v *Inventory) Fetch(ctx context.Context, since time.Time) (*List, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	select {
	case v.fetching <- struct{}{}:
		defer func() { <-v.fetching }()
	case <-ctx.Done():
		return nil, fmt.Errorf("%w; see the warnings before this one", refusal.ErrNoCredentialYet)
	}
	if list := v.Current(); list != nil && list.askedAt.After(since) {
		return list, nil
	}
	askedAt := time.Now()
	infos, err := v.broker.List(ctx)
	if err != nil {
		return nil, err
	}
	list := v.newList(infos, askedAt)
	v.current.Store(list)
	v.onFetch(list)
	return list, nil
}

// Recent returns a List that is no older than the Cooldown.
func (v *Inventory) Recent(ctx context.Context) (*List, error) {
	return v.Fetch(ctx, time.Now().Add(-Cooldown))
}

func (v *Inventory) newList(infos []*pb.CredentialInfo, askedAt time.Time) *List {
	// rank is the place of the first reference to a Credential, or -1.
	rank := func(info *pb.CredentialInfo) int {
		return slices.IndexFunc(v.references, func(reference string) bool { return refersTo(reference, info) })
	}
	slices.SortStableFunc(infos, func(x, y *pb.CredentialInfo) int { return rank(x) - rank(y) })
	list := &List{askedAt: askedAt, all: infos, served: map[string][]*pb.CredentialInfo{}}
	for _, info := range infos {
		provider := info.GetProvider()
		wanted := len(v.references) == 0 || rank(info) >= 0
		if wanted && slices.Contains(v.providers, provider) && len(info.GetEndpoints()) > 0 {
			list.served[provider] = append(list.served[provider], info)
		}
	}
	return list
}

// refersTo knows the three forms of a reference: a name, a source and a role.
func refersTo(reference string, info *pb.CredentialInfo) bool {
	return reference == info.GetName() || reference == info.GetSource() || reference == info.GetAwsRoleArn()
}

// MissingReference returns the first reference that names none of a List's served Credentials, or "".
func (v *Inventory) MissingReference(list *List) string {
	served := slices.Concat(slices.Collect(maps.Values(list.served))...)
	for _, reference := range v.references {
		if !slices.ContainsFunc(served, func(info *pb.CredentialInfo) bool { return refersTo(reference, info) }) {
			return reference
		}
	}
	return ""
}

// Find returns the served Credentials of a provider. If the current List has none, it looks in a recent one.
func (v *Inventory) Find(ctx context.Context, provider string) ([]*pb.CredentialInfo, error) {
	if found := v.Current().Served(provider); len(found) > 0 {
		return found, nil
	}
	list, err := v.Recent(ctx)
	return list.Served(provider), err
}

// FindNamed is Find for the Credential with one name.
func (v *Inventory) FindNamed(ctx context.Context, provider, name string) ([]*pb.CredentialInfo, error) {
	if found := v.Current().Named(provider, name); len(found) > 0 {
		return found, nil
	}
	list, err := v.Recent(ctx)
	return list.Named(provider, name), err
}

// Choose returns the only one of the Credentials that fit a request, or the first that --credential names.
func (v *Inventory) Choose(fitting []*pb.CredentialInfo) (*pb.CredentialInfo, error) {
	switch {
	case len(fitting) == 0:
		return nil, refusal.NotAllowed("the agent serves no such Credential; ask the platform's operator")
	case len(fitting) > 1 && len(v.references) == 0:
		return nil, refusal.Ambiguous(fitting[0].GetName(), fitting[1].GetName())
	}
	return fitting[0], nil
}
