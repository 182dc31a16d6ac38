package server

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/version"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type adminService struct {
	pb.UnimplementedAdminServiceServer
	broker *broker.Broker
}

func (s adminService) WhoAmI(ctx context.Context, _ *pb.WhoAmIRequest) (*pb.WhoAmIResponse, error) {
	call := callOf(ctx)
	verbs, err := s.broker.Verbs(call)
	if err != nil {
		return nil, err
	}
	caller := call.Caller()
	return &pb.WhoAmIResponse{
		Issuer:    caller.Issuer(),
		Subject:   caller.Subject(),
		ExpiresAt: timestamp(caller.Expires()),
		Verbs:     verbs,
	}, nil
}

func (s adminService) Explain(ctx context.Context, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	e, err := s.broker.Explain(callOf(ctx), authz.Question{
		Issuer:    req.GetIssuer(),
		Subject:   req.GetSubject(),
		Ref:       wire.Ref(req.GetRef()),
		Endpoint:  req.GetEndpoint(),
		Method:    req.GetMethod(),
		Operation: req.GetOperation(),
	})
	if err != nil {
		return nil, err
	}
	return &pb.ExplainResponse{
		Allowed:            e.Reason == "",
		Reason:             string(e.Reason),
		Credential:         e.Credential,
		Rule:               text(e.Rule),
		Fix:                text(e.Fix),
		Profiles:           e.Profiles(),
		DependsOnOperation: e.DependsOnOperation,
	}, nil
}

func (s adminService) Probe(ctx context.Context, req *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	stamp := adoption.Stamp{Value: req.GetStamp(), IsNext: req.GetNext()}
	p, err := s.broker.ProbeStamped(ctx, callOf(ctx), wire.Ref(req.GetRef()), stamp)
	if err != nil {
		return nil, err
	}
	reply := &pb.ProbeResponse{
		Credential: p.Credential, Ok: p.Failure == nil, RootVersion: p.RootVersion,
		AccessKeyId: p.KeyID, SessionName: p.SessionName, ExpiresAt: timestamp(p.Expires), Warnings: p.Warnings,
		TokenPercent: p.TokenPercent, Verified: p.Verified, Suspended: p.Suspended,
	}
	if p.Failure != nil {
		reply.Reason, reply.Detail = string(p.Failure.Reason), text(p.Failure.Cause())
	}
	return reply, nil
}

func (s adminService) GetPlaceholder(
	ctx context.Context, req *pb.GetPlaceholderRequest,
) (*pb.GetPlaceholderResponse, error) {
	fields, err := s.broker.Placeholder(ctx, callOf(ctx), wire.Ref(req.GetRef()), adoption.Stamp{Value: req.GetStamp()})
	if err != nil {
		return nil, err
	}
	return &pb.GetPlaceholderResponse{Fields: fields}, nil
}

func (s adminService) ShowCredential(
	ctx context.Context, req *pb.ShowCredentialRequest,
) (*pb.ShowCredentialResponse, error) {
	var supposed *config.SecretMeta
	if meta := req.GetSuppose(); meta != nil {
		supposed = &config.SecretMeta{Labels: meta.GetLabels(), Annotations: meta.GetAnnotations()}
	}
	shown, err := s.broker.Show(callOf(ctx), wire.Ref(req.GetRef()), supposed)
	if err != nil {
		return nil, err
	}
	document, err := shown.Doc.Document()
	if err != nil {
		return nil, err
	}
	return &pb.ShowCredentialResponse{
		Document: string(document), Template: shown.Doc.Template, TenantIssuers: shown.TenantIssuers,
	}, nil
}

func (s adminService) Status(ctx context.Context, req *pb.StatusRequest) (*pb.StatusResponse, error) {
	report := s.broker.Status
	if req.GetFailingOnly() {
		report = s.broker.Failures
	}
	status, err := report(callOf(ctx), broker.Page{Size: int(req.GetPageSize()), Token: req.GetPageToken()})
	if err != nil {
		return nil, err
	}
	reply := &pb.StatusResponse{
		Version:          version.String(),
		ConfigLoadedAt:   timestamp(status.Loaded),
		ConfigErrors:     status.ConfigErrors,
		NextPageToken:    status.NextPage,
		InvalidResources: status.InvalidResources,
		Warnings:         status.Warnings,
		StoreError:       text(status.StoreError),
		Suspensions:      suspensions(status.Suspensions),
	}
	for _, c := range status.Credentials {
		doc := c.Credential
		reply.Credentials = append(reply.Credentials, &pb.CredentialStatus{
			Name: doc.Name, Tenant: doc.Tenant, Provider: doc.Provider(), Source: doc.SourceName(),
			RootVersion: c.RootVersion, SourceError: text(c.SourceError), Warnings: c.Warnings, Suspended: c.Suspended,
			LastMintAt: timestamp(c.MintedAt), LastMintRootVersion: c.MintedWith, LastError: text(c.MintError),
			RootChangedAt: timestamp(c.RootChangedAt),
		})
	}
	return reply, nil
}

// timestamp leaves the zero time out.
func timestamp(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// text makes a message that may hold a file's name fit for protobuf, which takes only UTF-8.
func text(s string) string { return strings.ToValidUTF8(s, "?") }
