package broker_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestACallThatWaitsForTheAPIEndsWithItsRight(t *testing.T) {
	for name, withdraw := range map[string]func(*Rig){
		"suspended": func(r *Rig) {
			_, err := r.As(Operator).Suspend(r.TB.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
			r.Must(err)
		},
		"removed": func(r *Rig) { r.Configure("") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t)
				hungUp := make(chan time.Time, 1)
				r.ServeAPI("acme", http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
					<-req.Context().Done()
					hungUp <- time.Now()
				}))
				r.Configure(r.APICredential("acme"))
				stream, err := r.Start().As(Subject("acme")).Relay(t.Context())
				r.Must(err)
				r.Must(stream.Send(&pb.RelayRequest{Ref: Ref("acme-api"), Head: &pb.HttpRequestHead{Method: "GET", Url: API + "/servers"}}))
				time.Sleep(3 * time.Second)

				start := time.Now()
				withdraw(r)
				_, err = stream.Recv()
				if caller, api := time.Since(start), (<-hungUp).Sub(start); caller > 2*time.Second || api > 2*time.Second {
					t.Errorf("the call ended after %v for the caller, and %v for the API", caller, api)
				}
				Contains(t, err.Error(), "may have had its effect")
				Contains(t, r.LastAudit().Action, "RelayReply")
			})
		})
	}
}
