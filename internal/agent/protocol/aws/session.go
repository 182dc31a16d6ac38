package aws

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/agent/feed"
	"github.com/credbroker/credbroker/internal/agent/inventory"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// unnamedEndpoint stands in where neither the protocol nor a Credential names one.
const unnamedEndpoint = "https://unnamed.invalid"

var errNoMatch = errors.New("no Credential matches")

// A request is what a controller asks for. An empty field stands for the default.
// All of it may be a tenant's input.
type request struct {
	name, role string
	// namesRegion says that the request is for EC2 in region, even if that is empty.
	namesRegion bool
	region      string
}

// endpointIn returns the endpoint to ask a Credential for, which may be nil, and whether the Credential pairs it.
// A request does not say if EC2 will be called by its usual name, or by a FIPS or dual-stack one.
func (r request) endpointIn(info *pb.CredentialInfo) (url string, paired bool) {
	usual := awsname.EC2(r.region)
	if r.namesRegion && slices.Contains(info.GetEndpoints(), usual) {
		return usual, true
	}
	for _, url := range info.GetEndpoints() {
		if !r.namesRegion || awsname.IsEC2(url, r.region) {
			return url, true
		}
	}
	if r.namesRegion {
		return usual, false
	}
	return unnamedEndpoint, false
}

// selects reports whether a Credential has the request's name and role.
func (r request) selects(info *pb.CredentialInfo) bool {
	return (r.name == "" || r.name == info.GetName()) && (r.role == "" || r.role == info.GetAwsRoleArn())
}

// session answers a request, from memory if it can.
func (s *server) session(ctx context.Context, r request) (*client.Credential, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if list := s.Inventory.Current(); list != nil {
		credential, outdated, err := s.lookUp(ctx, list, r)
		if !outdated {
			return credential, err
		}
	}
	since := time.Now().Add(-inventory.Cooldown)
	for ctx.Err() == nil {
		list, err := s.Inventory.Fetch(ctx, since)
		if err != nil {
			return nil, err
		}
		credential, outdated, err := s.lookUp(ctx, list, r)
		if errors.Is(err, errNoMatch) {
			err = s.askBroker(ctx, list, r)
		}
		if !outdated || err != nil {
			return credential, err
		}
		// The broker allows what the list does not have, so fetch a newer one.
		time.Sleep(time.Millisecond)
		since = time.Now()
	}
	return nil, refusal.ErrNoCredentialYet
}

// lookUp answers a request by one list of Credentials, and says if a newer list could change the answer.
func (s *server) lookUp(
	ctx context.Context, list *inventory.List, r request,
) (credential *client.Credential, outdated bool, err error) {
	target, err := s.targetFor(list, r)
	if err != nil {
		return nil, true, err
	}
	credential, err = s.Feeds.Get(ctx, target)
	if err != nil {
		return nil, errors.Is(err, client.ErrDenied), err
	}
	if credential.AWS == nil || r.role != "" && credential.AWS.RoleARN != r.role {
		return nil, true, nil // The operator has given the Credential another cloud or role.
	}
	return credential, false, nil
}

// targetFor returns the one Credential and endpoint that a list has for a request.
func (s *server) targetFor(list *inventory.List, r request) (feed.Target, error) {
	var fitting, byUsualName []*pb.CredentialInfo
	for _, info := range list.Served(provider) {
		url, paired := r.endpointIn(info)
		if !r.selects(info) || !paired || info.GetRelayOnly() {
			continue
		}
		fitting = append(fitting, info)
		if r.namesRegion && url == awsname.EC2(r.region) {
			byUsualName = append(byUsualName, info)
		}
	}
	if byUsualName != nil {
		fitting = byUsualName
	}
	if len(fitting) == 0 {
		return feed.Target{}, errNoMatch
	}
	info, err := s.Inventory.Choose(fitting)
	if err != nil {
		return feed.Target{}, err
	}
	url, _ := r.endpointIn(info)
	return feed.Target{Name: info.GetName(), Endpoint: url}, nil
}

// askBroker puts a request that the list has nothing for to the broker, so that the refusal is
// the broker's own, and is in its audit log. It returns nil if the broker allows the request.
func (s *server) askBroker(ctx context.Context, list *inventory.List, r request) error {
	// With nothing to go by, the request is for the role that stands for any.
	reference := ref.Ref{Kind: ref.Role, Name: cmp.Or(r.role, defaultRole)}
	url, _ := r.endpointIn(nil)
	served := list.Served(provider)
	switch i := slices.IndexFunc(served, r.selects); {
	case i >= 0:
		reference = ref.Ref{Name: served[i].GetName()}
		url, _ = r.endpointIn(served[i])
	case slices.ContainsFunc(list.All(), r.selects):
		s.Logger.Warn("a request is for a Credential that --credential leaves out", "name", r.name, "role", r.role)
		reference.Name = defaultRole
	case r.name != "":
		reference = ref.Ref{Name: r.name}
	}
	issue := &pb.IssueRequest{Ref: wire.Message(reference), Endpoint: url}
	_, err := pb.NewCredentialServiceClient(s.Broker.Conn()).Issue(ctx, issue)
	if failure, ok := errors.AsType[*client.Error](err); ok && failure.Is(client.ErrInvalid) {
		failure.Message = "the region or the role is malformed; " +
			"a region has only a-z, 0-9 and dashes, and a role is an ARN"
	}
	return err
}
