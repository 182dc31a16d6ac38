package client_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/client"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// relayWrites returns a function that relays one write, and fails the test unless the API got what was acknowledged.
func relayWrites(t *testing.T, r *Rig) func(*client.Client) error {
	var arrived atomic.Int64
	r.ServeAPI("acme", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { arrived.Add(1) }))
	r.Configure(r.APICredential("acme"))
	return func(c *client.Client) error {
		t.Helper()
		var want int64
		reply, err := (&http.Client{Transport: c.Relay("acme-api")}).Post(API+"/servers", "text/plain", strings.NewReader("x"))
		if err == nil {
			want = 1
			r.Must(reply.Body.Close())
		}
		if got := arrived.Swap(0); got != want {
			t.Errorf("the write arrived %d times, with the error %v", got, err)
		}
		return err
	}
}

func TestRelayWaitsForALateService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		write := relayWrites(t, r)
		var next atomic.Value // Where a Service's address leads a new connection.
		next.Store("a:1")
		a := r.StartOn(r.Net.Listen("a:1"))
		r.StartOn(r.Net.Listen("b:1"))
		c := r.Client(Target, Subject("acme"), grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return r.Net.Dial(ctx, "tcp", next.Load().(string))
		}))
		r.Must(write(c))
		a.Stop()
		time.AfterFunc(600*time.Millisecond, func() { next.Store("b:1") })
		r.Must(write(c))
	})
}

func TestRelayFindsAReplicaThatIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		write := relayWrites(t, r)
		const a, b = "a.broker.test:1", "b.broker.test:1"
		c, running := r.Client(a+","+b, Subject("acme")), r.StartOn(r.Net.Listen(a))
		for range 4 {
			for _, addr := range []string{b, a} {
				r.Must(write(c))
				time.Sleep(time.Minute) // By now gRPC seldom dials the other.
				old := running
				running = r.StartOn(r.Net.Listen(addr))
				old.Stop()
			}
		}
	})
}

func TestRelayWaitsOnceInEachOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		write := relayWrites(t, r)
		c := r.Client(Target, Subject("acme"))
		for range 2 {
			for _, want := range []time.Duration{1500 * time.Millisecond, 0} {
				began := time.Now()
				err := write(c)
				if took := time.Since(began); !errors.Is(err, client.ErrTemporary) || took.Truncate(100*time.Millisecond) != want {
					t.Errorf("got %v after %v, want a temporary failure after %v", err, took, want)
				}
			}
			r.Start()
			time.Sleep(5 * time.Second)
			r.Must(write(c))
			r.Stop()
			synctest.Wait()
		}
	})
}
