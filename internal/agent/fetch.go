package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

var errNotYet = errors.New("the agent has no valid credential from the broker yet")

// catalogCooldown bounds the fetches of the catalog that refused requests can cause.
const catalogCooldown = time.Second

// credential answers a wish, from memory if it can.
func (a *Agent) credential(ctx context.Context, w wish) (*client.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Preset.patience)
	defer cancel()
	if c := a.catalog.Load(); c != nil {
		if credential, outdated, err := a.lookUp(ctx, c, w); !outdated {
			return credential, err
		}
	}
	for since := time.Now().Add(-catalogCooldown); ctx.Err() == nil; since = time.Now() {
		c, err := a.fetchCatalog(ctx, since)
		if err != nil {
			return nil, err
		}
		credential, outdated, err := a.lookUp(ctx, c, w)
		if errors.Is(err, errNoMatch) {
			err = a.denial(ctx, c, w)
		}
		if !outdated || err != nil {
			return credential, err
		}
		time.Sleep(time.Millisecond) // The broker allows what the catalog does not have, so fetch a newer one.
	}
	return nil, errNotYet
}

// lookUp serves a wish by one catalog, and says if a newer one could change the answer.
func (a *Agent) lookUp(ctx context.Context, c *catalog, w wish) (_ *client.Credential, outdated bool, _ error) {
	t, err := a.resolve(c, w)
	if err != nil {
		return nil, true, err
	}
	credential, err := a.feed(t).get(ctx)
	if err == nil && (credential.AWS == nil || w.role != "" && credential.AWS.RoleARN != w.role) { // The operator has given the Credential another role.
		return nil, true, nil
	}
	return credential, errors.Is(err, client.ErrDenied), err
}

// denial puts a wish that the catalog does not have to the broker, so that the
// refusal is the broker's own, and is in its audit log. It returns nil if the
// broker allows it.
func (a *Agent) denial(ctx context.Context, c *catalog, w wish) error {
	// With nothing to go by, the request is for the role that stands for any.
	r := ref.Ref{Kind: ref.Role, Name: cmp.Or(w.role, defaultRole)}
	if i := slices.IndexFunc(c.served, w.selects); i >= 0 {
		r = ref.Ref{Name: c.served[i].GetName()}
	} else if slices.ContainsFunc(c.others, w.selects) {
		a.Logger.Warn("a request is for a Credential that --credential leaves out", "name", w.name, "role", w.role)
		r.Name = defaultRole
	} else if w.name != "" {
		r = ref.Ref{Name: w.name}
	}
	request := &pb.IssueRequest{Ref: wire.Message(r), Endpoint: cmp.Or(w.endpoint, unnamedEndpoint)}
	_, err := pb.NewCredentialServiceClient(a.broker.Conn()).Issue(ctx, request)
	if failure, ok := errors.AsType[*client.Error](err); ok && failure.Is(client.ErrInvalid) {
		failure.Message = "the region or the role is malformed; a region has only a-z, 0-9 and dashes, and a role is an ARN"
	}
	return err
}

// unnamedEndpoint stands in where neither the protocol nor a Credential names one.
const unnamedEndpoint = "https://unnamed.invalid"

// Region returns the default Credential's region, if there is one default and it is at hand.
func (a *Agent) Region(ctx context.Context) string {
	if c := a.catalog.Load(); c == nil || len(c.served) == 0 {
		return ""
	}
	if credential, err := a.credential(ctx, wish{}); err == nil {
		return credential.AWS.Region
	}
	return ""
}
