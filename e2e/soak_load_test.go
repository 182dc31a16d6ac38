//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/client"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	soakPlaceholder       = "placeholder-0123456789"
	refusedWhileWithdrawn = "refused: a removed caller or endpoint"
)

var unpairedEndpoints = []string{"https://ec2.eu-west-1.amazonaws.com", Endpoint + ".tenant.example", Endpoint + ":8443"}

// A bareCaller has one connection and one token, and does not retry.
type bareCaller struct{ *grpc.ClientConn }

func (w *world) dial(addr, token string) bareCaller {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(w.TLS())), grpc.WithPerRPCCredentials(Header("Bearer "+token)))
	w.Must(err)
	w.t.Cleanup(func() { _ = conn.Close() })
	return bareCaller{conn}
}

func (c bareCaller) ask(ctx context.Context, name, endpoint string) (*pb.IssueResponse, error) {
	return issueOnce(ctx, c, name, endpoint)
}

func issueOnce(ctx context.Context, conn grpc.ClientConnInterface, name, endpoint string) (*pb.IssueResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	return pb.NewCredentialServiceClient(conn).Issue(ctx, &pb.IssueRequest{Ref: Ref(name), Endpoint: endpoint})
}

// drive starts the clients. They run until ctx ends.
func (s *soak) drive(ctx context.Context, load *sync.WaitGroup, seed uint64) {
	var stream uint64
	repeat := func(pause time.Duration, step func(*rand.Rand)) {
		stream++
		random := rand.New(rand.NewPCG(seed, stream)) //nolint:gosec // It must be repeatable.
		load.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				step(random)
			}
		})
	}
	repeat(100*time.Millisecond, func(*rand.Rand) { s.useLoneBroker(ctx) })
	for _, pod := range s.pods {
		for _, kinds := range [][]callKind{soakReads, soakWrites} {
			repeat(40*time.Millisecond, func(r *rand.Rand) { s.callCloud(ctx, pod, kinds, 0, r) })
			repeat(10*time.Millisecond, func(r *rand.Rand) { s.callCloud(ctx, pod, kinds, slowCall, r) })
		}
	}
	for _, tenant := range soakTenants {
		for i, addr := range s.addrs {
			c := s.client(addr, Subject(tenant))
			repeat(25*time.Millisecond, func(*rand.Rand) { s.issue(ctx, c, tenant, i) })
			repeat(100*time.Millisecond, func(r *rand.Rand) { s.trespass(ctx, c, tenant, r) })
			if tenant == steady {
				repeat(40*time.Millisecond, func(*rand.Rand) { s.relay(ctx, c, i) })
			}
		}
		c := s.client(strings.Join(s.addrs, ","), Subject(tenant))
		for _, longest := range []int64{1, 30} { // Some streams churn, and some see renewals and faults.
			repeat(100*time.Millisecond, func(r *rand.Rand) {
				s.watch(ctx, c, tenant, 200*time.Millisecond+time.Duration(r.Int64N(longest*int64(time.Second))))
			})
		}
		repeat(25*time.Millisecond, func(*rand.Rand) { s.useAgent(ctx, tenant) })
	}
}

// barred returns a function that reports whether the tenant has been withdrawn all the time since.
func (s *soak) barred(tenant string) func() bool {
	n := s.withdrawals.Load()
	return func() bool { return tenant == withdrawn && n%2 == 1 && s.withdrawals.Load() == n }
}

func (s *soak) issue(ctx context.Context, c *client.Client, tenant string, replica int) {
	asked, barred := time.Now(), s.barred(tenant)
	reply, err := issueOnce(ctx, c.Conn(), tenant, Endpoint)
	switch got := reply.GetCredential(); {
	case err == nil:
		s.ledger.receive(receipt{
			path: servedBy(tenant, "Issue", replica), tenant: tenant, keyID: got.GetAws().GetAccessKeyId(), requestID: reply.GetRequestId(),
			at: asked, expires: got.GetExpiresAt().AsTime(), unpaired: barred() || got.GetEndpoint() != Endpoint,
		})
	case barred():
		s.ledger.count(refusedWhileWithdrawn)
	default:
		s.ledger.count("failed: Issue")
	}
}

func (s *soak) watch(ctx context.Context, c *client.Client, tenant string, length time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	barred := s.barred(tenant)
	for got, err := range c.Watch(ctx, tenant, Endpoint) {
		if err == nil {
			s.ledger.receive(receipt{
				path: servedBy(tenant, "Watch", 0), tenant: tenant, keyID: got.AWS.AccessKeyID, requestID: got.RequestID,
				at: time.Now(), expires: got.ExpiresAt, unpaired: barred() || got.Endpoint != Endpoint,
			})
		}
	}
}

// trespass asks for something that no document ever allows.
func (s *soak) trespass(ctx context.Context, c *client.Client, tenant string, r *rand.Rand) {
	name, endpoint := soakTenants[r.IntN(len(soakTenants))], Endpoint
	if name == tenant {
		endpoint = unpairedEndpoints[r.IntN(len(unpairedEndpoints))]
	}
	var err error
	switch way := r.IntN(4); {
	case way == 0:
		var stream grpc.ServerStreamingClient[pb.WatchResponse]
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		if stream, err = pb.NewCredentialServiceClient(c.Conn()).Watch(ctx, &pb.WatchRequest{Ref: Ref(name), Endpoint: endpoint}); err == nil {
			_, err = stream.Recv()
		}
	case way == 1 && name != tenant:
		_, err = s.askAgent(ctx, tenant, name)
	case way == 2 && name == steady:
		name, endpoint = steady+"-api", s.apiURL+"/v1/servers"
		if tenant == steady {
			endpoint = s.apiURL + "/v2/servers"
		}
		_, _, err = httpGet(ctx, c.Relay(name), endpoint, "")
	default:
		_, err = issueOnce(ctx, c.Conn(), name, endpoint)
	}
	if err == nil {
		s.ledger.violation("unpaired: %s got %s for %s", tenant, name, endpoint)
	} else if Reason(err).Denial() || errors.Is(err, client.ErrDenied) {
		s.ledger.count(refusedTrespass)
	}
}

func (s *soak) relay(ctx context.Context, c *client.Client, replica int) {
	header, body, err := httpGet(ctx, c.Relay(steady+"-api"), s.apiURL+"/v1/servers", "")
	if err != nil {
		s.ledger.count("failed: Relay")
		return
	} else if strings.Contains(body, APIToken(steady)) {
		s.ledger.violation("a relayed reply holds the root")
	}
	s.ledger.receive(receipt{path: servedBy(steady, "Relay", replica), tenant: steady, requestID: header.Get(client.RequestIDHeader)})
}

type containerReply struct {
	AccessKeyID string
	Expiration  time.Time
}

func (s *soak) askAgent(ctx context.Context, tenant, name string) (reply containerReply, err error) {
	_, body, err := httpGet(ctx, http.DefaultTransport, s.agents[tenant]+"/credentials/"+name, soakPlaceholder)
	if err == nil {
		err = json.Unmarshal([]byte(body), &reply)
	}
	return reply, err
}

func (s *soak) useAgent(ctx context.Context, tenant string) {
	asked := time.Now()
	if got, err := s.askAgent(ctx, tenant, tenant); err != nil {
		s.ledger.count("failed: agent")
	} else {
		s.ledger.receive(receipt{path: servedBy(tenant, "agent", 0), tenant: tenant, keyID: got.AccessKeyID, at: asked, expires: got.Expiration})
	}
}

func httpGet(ctx context.Context, transport http.RoundTripper, url, authorization string) (http.Header, string, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, "", err
	}
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	return roundTrip(transport, req)
}

// roundTrip returns an error for any status but 200.
func roundTrip(transport http.RoundTripper, req *http.Request) (http.Header, string, error) {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", resp.Status, body)
	}
	return resp.Header, string(body), err
}
