package server

import (
	"context"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/ref"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type bootstrapService struct {
	pb.UnimplementedBootstrapServiceServer
	broker *broker.Broker
	boot   *broker.BootEndpoint
}

func (s bootstrapService) Stage(ctx context.Context, req *pb.StageRequest) (*pb.StageResponse, error) {
	call := callOf(ctx)
	request := broker.StageRequest{
		Bootstrap: req.GetBootstrap(),
		Machine:   req.GetMachine(),
		Storage:   req.GetStorage(),
		Data:      req.GetData(),
	}
	for _, f := range req.GetFiles() {
		request.Files = append(request.Files, broker.SecretFile{
			Path: f.GetPath(), Owner: f.GetOwner(), Mode: f.GetMode(), Key: f.GetKey(),
			Secret: ref.Ref{Kind: ref.Secret, Namespace: f.GetSecret().GetNamespace(), Name: f.GetSecret().GetName()},
		})
	}
	stub, err := s.broker.Stage(ctx, call, request, s.boot)
	if err != nil {
		return nil, err
	}
	return &pb.StageResponse{
		UserData:  stub.UserData,
		Format:    stub.Format,
		Storage:   stub.Storage,
		Id:        stub.ID,
		ExpiresAt: timestamp(stub.Expires),
		Warnings:  stub.Warnings,
		RequestId: call.ID(),
	}, nil
}

func (s bootstrapService) Release(ctx context.Context, req *pb.ReleaseRequest) (*pb.ReleaseResponse, error) {
	removed, err := s.broker.ReleaseMachine(ctx, callOf(ctx), req.GetBootstrap(), req.GetMachine())
	if err != nil {
		return nil, err
	}
	return &pb.ReleaseResponse{Removed: count(removed)}, nil
}
