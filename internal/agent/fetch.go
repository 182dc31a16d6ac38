package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

var errNotYet = errors.New("the agent has no valid credential from the broker yet")

// credential answers a wish, from memory if it can.
func (a *Agent) credential(ctx context.Context, w wish) (*client.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, a.Preset.patience)
	defer cancel()
	c, arrived := a.catalog.Load(), time.Now()
	var t target
	err := errNoMatch
	if c != nil {
		t, err = a.resolve(c, w)
	}
	if err != nil { // The operator may have changed something since.
		if c, err = a.fetchCatalog(ctx, arrived); err != nil {
			return nil, err
		}
		t, err = a.resolve(c, w)
	}
	if errors.Is(err, errNoMatch) {
		return nil, a.denial(ctx, c, w)
	} else if err != nil {
		return nil, err
	}
	credential, err := a.feed(t).get(ctx)
	if errors.Is(err, client.ErrDenied) {
		// The catalog is out of date, and may have a successor by now.
		if c, listErr := a.fetchCatalog(ctx, arrived); listErr == nil {
			if next, resolveErr := a.resolve(c, w); resolveErr == nil && next != t {
				return a.feed(next).get(ctx)
			}
		}
	}
	return credential, err
}

// denial puts a wish that will not be served to the broker, so that the refusal
// is the broker's own, and is in its audit log.
func (a *Agent) denial(ctx context.Context, c *catalog, w wish) error {
	reference := cmp.Or(w.name, w.role)
	if i := slices.IndexFunc(c.served, w.selects); i >= 0 {
		reference = c.served[i].GetName()
	} else if reference == "" || slices.ContainsFunc(c.others, w.selects) {
		return refusal{forbidden, string(fault.NotAllowed), "no Credential that lists this caller fits the request and the agent's --credential flags", ""}
	}
	request := &pb.IssueRequest{Ref: &pb.Ref{Ref: &pb.Ref_Name{Name: reference}}, Endpoint: cmp.Or(w.endpoint, unnamedEndpoint)}
	if reference == w.role {
		request.Ref.Ref = &pb.Ref_AwsRoleArn{AwsRoleArn: reference}
	}
	if _, err := pb.NewCredentialServiceClient(a.broker.Conn()).Issue(ctx, request); err != nil {
		return err
	}
	return errNotYet // It has been allowed in this very moment.
}

// unnamedEndpoint stands in where neither the protocol nor a Credential names one.
const unnamedEndpoint = "https://unnamed.invalid"

// Region returns the default Credential's region, if the Agent can tell it by now.
func (a *Agent) Region(ctx context.Context) string {
	if credential, err := a.credential(ctx, wish{}); err == nil {
		return credential.AWS.Region
	}
	return ""
}
