package server

import (
	"context"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/store"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// leasesShown is how many of a revocation's leases its reply lists.
const leasesShown = 100

func (s adminService) ListLeases(ctx context.Context, req *pb.ListLeasesRequest) (*pb.ListLeasesResponse, error) {
	page, err := s.broker.Leases(ctx, callOf(ctx), broker.LeaseQuery{
		Since: windowEnd(req.GetSince()), Until: windowEnd(req.GetUntil()),
		Selector: selector(req.GetSelector()), KeyID: req.GetAccessKeyId(), LiveOnly: req.GetLiveOnly(),
		Page: broker.Page{Size: int(req.GetPageSize()), Token: req.GetPageToken()},
	})
	if err != nil {
		return nil, err
	}
	return &pb.ListLeasesResponse{Leases: leases(page.Leases), NextPageToken: page.Next}, nil
}

// windowEnd returns the zero time only if there is no timestamp. No lease lies outside the years 1970 to 9999,
// so a time that does is moved to the nearer end of them.
func windowEnd(t *timestamppb.Timestamp) time.Time {
	const lastSecond = 253402300799
	if t == nil {
		return time.Time{}
	}
	return time.Unix(min(max(t.GetSeconds(), 0), lastSecond), int64(t.GetNanos()))
}

func (s adminService) Revoke(ctx context.Context, req *pb.RevokeRequest) (*pb.RevokeResponse, error) {
	r, err := s.broker.Revoke(ctx, callOf(ctx), order(req))
	if err != nil {
		return nil, err
	}
	return &pb.RevokeResponse{Revocation: revocation(r)}, nil
}

func (s adminService) Suspend(ctx context.Context, req *pb.SuspendRequest) (*pb.SuspendResponse, error) {
	r, err := s.broker.Suspend(ctx, callOf(ctx), order(req))
	if err != nil {
		return nil, err
	}
	return &pb.SuspendResponse{Revocation: revocation(r)}, nil
}

func (s adminService) Resume(ctx context.Context, req *pb.ResumeRequest) (*pb.ResumeResponse, error) {
	o := broker.Order{Selector: selector(req.GetSelector()), Reason: req.GetReason()}
	lifted, remaining, err := s.broker.Resume(ctx, callOf(ctx), o)
	if err != nil {
		return nil, err
	}
	return &pb.ResumeResponse{Lifted: suspensions(lifted), Remaining: suspensions(remaining)}, nil
}

// An orderRequest is a RevokeRequest or a SuspendRequest.
type orderRequest interface {
	GetSelector() *pb.Selector
	GetReason() string
	GetDryRun() bool
}

func order(req orderRequest) broker.Order {
	return broker.Order{Selector: selector(req.GetSelector()), Reason: req.GetReason(), DryRun: req.GetDryRun()}
}

func selector(m *pb.Selector) broker.Selector {
	return broker.Selector{LeaseID: m.GetLeaseId(), Selector: store.Selector{
		Tenant:     m.GetTenant(),
		Credential: m.GetCredential(),
		Source:     m.GetSource(),
		Issuer:     m.GetIssuer(),
		Subject:    m.GetSubject(),
	}}
}

func leases(all []store.Lease) (out []*pb.Lease) {
	for _, l := range all {
		out = append(out, &pb.Lease{
			Id:          l.ID,
			Provider:    l.Provider,
			Tenant:      l.Tenant,
			Credential:  l.Credential,
			Source:      l.Source,
			Issuer:      l.Issuer,
			Subject:     l.Subject,
			Endpoint:    l.Endpoint,
			AccessKeyId: l.KeyID,
			SessionName: l.SessionName,
			RootVersion: l.RootVersion,
			IssuedAt:    timestamp(l.Created),
			ExpiresAt:   timestamp(l.Expires),
			RevokedAt:   timestamp(l.Revoked),
			DeniedAt:    timestamp(l.Denied),
		})
	}
	return out
}

func revocation(r broker.Revocation) *pb.Revocation {
	out := &pb.Revocation{
		LeaseCount:      count(len(r.Leases)),
		Leases:          leases(r.Leases[:min(len(r.Leases), leasesShown)]),
		CredentialCount: count(r.Credentials),
	}
	for _, o := range r.Roles {
		state := pb.RoleOutcome_STATE_CANNOT_DENY
		if o.ValidUntil.IsZero() {
			state = pb.RoleOutcome_STATE_DENIED
		} else if o.CanDeny {
			state = pb.RoleOutcome_STATE_PENDING
		}
		out.Roles = append(out.Roles, &pb.RoleOutcome{
			Role: o.Role, Provider: o.Provider, LeaseCount: count(o.Leases), State: state, ValidUntil: timestamp(o.ValidUntil),
			Detail: text(o.Detail), Policy: o.Policy, PolicyName: o.PolicyName,
		})
	}
	return out
}

func count(n int) int32 { return int32(min(n, math.MaxInt32)) } //nolint:gosec // It is a length, and capped.

func suspensions(all []store.Suspension) (out []*pb.Suspension) {
	for _, s := range all {
		out = append(out, &pb.Suspension{
			Selector: &pb.Selector{
				Tenant:     s.Tenant,
				Credential: s.Credential,
				Source:     s.Source,
				Issuer:     s.Issuer,
				Subject:    s.Subject,
			},
			OnlyForTenant: s.OnlyFor,
			Operator:      s.Operator,
			Reason:        s.Reason,
			CreatedAt:     timestamp(s.Created),
		})
	}
	return out
}
