package client_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/credbroker/credbroker/client"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A scriptedAdmin gives one answer to each try, and then repeats the last.
type scriptedAdmin struct {
	pb.UnimplementedAdminServiceServer
	answers []error
}

var errHang = errors.New("no answer")

func (s *scriptedAdmin) Suspend(ctx context.Context, _ *pb.SuspendRequest) (*pb.SuspendResponse, error) {
	answer := s.answers[0]
	if len(s.answers) > 1 {
		s.answers = s.answers[1:]
	}
	if errors.Is(answer, errHang) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &pb.SuspendResponse{}, answer
}

func unavailable(t *testing.T, reason string, retryAfter time.Duration) error {
	s, err := status.New(codes.Unavailable, "as the test asks").WithDetails(
		&errdetails.ErrorInfo{Reason: reason}, &errdetails.RetryInfo{RetryDelay: durationpb.New(retryAfter)})
	if err != nil {
		t.Fatal(err)
	}
	return s.Err()
}

func TestRetriesDoNotHideThatAnOrderMayTakeEffect(t *testing.T) {
	const unknown = "OUTCOME_UNKNOWN"
	refused, lost := unavailable(t, "STORE_UNAVAILABLE", time.Second), status.Error(codes.Unavailable, "connection reset")
	for name, c := range map[string]struct {
		answers []error
		dryRun  bool
		want    string
	}{
		"refused each time":         {[]error{refused}, false, "STORE_UNAVAILABLE"},
		"no answer":                 {[]error{errHang}, false, unknown},
		"refused, then no answer":   {[]error{refused, errHang}, false, unknown},
		"lost, then refused":        {[]error{lost, refused}, false, unknown},
		"a dry run":                 {[]error{lost, refused}, true, "STORE_UNAVAILABLE"},
		"done, with no audit line":  {[]error{unavailable(t, "AUDIT_UNAVAILABLE", 0), refused}, false, "AUDIT_UNAVAILABLE"},
		"no broker has been called": {nil, false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t)
				if c.answers != nil {
					certificate, err := credentials.NewServerTLSFromFile(r.Path("tls.crt"), r.Path("tls.key"))
					r.Must(err)
					server, listener := grpc.NewServer(grpc.Creds(certificate)), r.Net.Listen(Addr)
					pb.RegisterAdminServiceServer(server, &scriptedAdmin{answers: c.answers})
					go func() { _ = server.Serve(listener) }()
					defer server.Stop()
				}
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				_, err := pb.NewAdminServiceClient(r.Client(Target, Operator).Conn()).Suspend(ctx, &pb.SuspendRequest{DryRun: c.dryRun})
				if failure, ok := errors.AsType[*client.Error](err); !ok || failure.Reason != c.want {
					t.Errorf("got %v, want %q", err, c.want)
				}
			})
		})
	}
}
