package intercept

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/credbroker/credbroker/internal/retry"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 3 * time.Second
	// repairEvery is how often the agent tries again to bind a port or write a file.
	repairEvery = time.Second
	// savedListAfter is how long a restarted agent waits for the broker's list before it is ready with its own.
	savedListAfter = 2 * time.Second
)

// Run follows the broker's lists until ctx ends. It calls ready, perhaps often, once the controller can start.
func (s *Service) Run(ctx context.Context, broker grpc.ClientConnInterface, ready func()) {
	defer s.close()
	lists := make(chan *table)
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { s.watch(ctx, pb.NewCredentialServiceClient(broker), lists) })

	// A host may have been paired while the agent was down, so the saved list is the second choice.
	waited := time.After(savedListAfter)
	mayStart, asked, hasWaited := false, false, false
	settle := sync.OnceFunc(func() { close(s.settled) })
	for {
		if hasWaited {
			s.acceptRefusal(ctx)
		}
		if mayStart && s.Problem() == nil {
			ready()
		}
		if asked {
			settle()
		}
		var repair <-chan time.Time
		if s.needsRepair {
			repair = time.After(repairEvery)
		}
		select {
		case <-ctx.Done():
			return
		case <-waited:
			mayStart, hasWaited = true, true
		case <-repair:
			s.apply(ctx, s.table.Load())
		case list := <-lists:
			mayStart, asked = true, true
			if list != nil {
				s.apply(ctx, list)
				s.describe(list)
			}
		}
	}
}

// acceptRefusal lets a pod start that the broker does not know, as before there is an Issuer for its cluster,
// or that no document lists, when the broker has no room for its stream.
// An outage is no refusal: the pod may then hold placeholders, and has to wait.
func (s *Service) acceptRefusal(ctx context.Context) {
	if s.startIfRefused && s.refused.Load() && s.table.Load() == noList {
		s.logger.Warn("the broker refuses this caller's login, or does not list it, so the controller starts " +
			"with no host intercepted; the agent keeps asking")
		s.apply(ctx, newTableBuilder(s.maxList).table())
	}
}

// watch sends each list, and nil after a failure. It logs a problem once, however long that lasts.
func (s *Service) watch(ctx context.Context, broker pb.CredentialServiceClient, lists chan<- *table) {
	send := func(list *table) {
		select {
		case lists <- list:
		case <-ctx.Done():
		}
	}
	pauses := retry.NewBackoff(firstRetry, longestRetry)
	lastProblem := ""
	for {
		served, err := s.stream(ctx, broker, send)
		if ctx.Err() != nil {
			return
		}
		s.following.Store(false)
		s.refused.Store(status.Code(err) == codes.Unauthenticated || status.Code(err) == codes.PermissionDenied)
		// Streams end in the ordinary course of things. The next one shows if anything is wrong.
		if served {
			pauses.Reset()
			lastProblem = ""
		} else if problem := describeFailure(err); problem != lastProblem {
			s.logger.Warn("the broker does not say which hosts are paired; the last list, if any, stays in force",
				"error", problem)
			lastProblem = problem
			send(nil)
		}
		if !pauses.Wait(ctx) {
			return
		}
	}
}

func describeFailure(err error) string {
	failure := status.Convert(err)
	if failure.Code() == codes.Unimplemented {
		return "the broker is too old for --intercept; upgrade it"
	}
	return failure.Message()
}

// stream sends one stream's lists, and reports whether there were any.
func (s *Service) stream(
	ctx context.Context, broker pb.CredentialServiceClient, send func(*table),
) (served bool, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := broker.WatchHosts(ctx, &pb.WatchHostsRequest{})
	if err != nil {
		return false, err
	}
	for {
		first, err := stream.Recv()
		if err != nil {
			return served, err
		}
		list, err := s.receiveList(first, stream)
		if err != nil {
			return served, err
		}
		served = true
		s.following.Store(true)
		send(list)
	}
}

// receiveList reads a list to its end, and saves it on the way.
func (s *Service) receiveList(
	part *pb.WatchHostsResponse, stream grpc.ServerStreamingClient[pb.WatchHostsResponse],
) (*table, error) {
	builder, saved := newTableBuilder(s.maxList), newDraft(s.state.path(listFile))
	defer saved.discard()
	for {
		if err := builder.add(part); err != nil {
			return nil, err
		}
		_, _ = protodelim.MarshalTo(saved, part) // commit returns the error.
		if part.GetComplete() {
			break
		}
		var err error
		part, err = stream.Recv()
		if err != nil {
			return nil, err
		}
	}
	if err := saved.commit(); err != nil {
		s.logger.Warn("the list of hosts cannot be saved, so a restart will need the broker", "error", err)
	}
	return builder.table(), nil
}
