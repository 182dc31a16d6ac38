package bench

import (
	"context"
	"log"
	"net"
	"os"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// TestMain lets the test binary be the floor: a gRPC server that does nothing, with its defaults or tuned.
func TestMain(m *testing.M) {
	if len(os.Args) != 4 || os.Args[1] != "floor" && os.Args[1] != "tuned" {
		m.Run()
		return
	}
	identity, err := credentials.NewServerTLSFromFile(os.Args[2], os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	options := []grpc.ServerOption{grpc.Creds(identity)}
	if os.Args[1] == "tuned" { // As in package server.
		options = append(options, grpc.StaticStreamWindowSize(128<<10), grpc.StaticConnWindowSize(1<<20), grpc.NumStreamWorkers(64))
		cli.RelaxTimers()
	}
	server := grpc.NewServer(options...)
	pb.RegisterCredentialServiceServer(server, empty{})
	log.Print("msg=serving addr=", listener.Addr())
	log.Fatal(server.Serve(listener))
}

type empty struct {
	pb.UnimplementedCredentialServiceServer
}

func (empty) Issue(context.Context, *pb.IssueRequest) (*pb.IssueResponse, error) {
	return &pb.IssueResponse{}, nil
}
