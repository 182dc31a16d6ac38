package vsphere_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakevcenter"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestCallersShareOneSessionForAsLongAsItIsUsed(t *testing.T) {
	withVCenter(t, func(_ *testing.T, r *rig) {
		for range 4 {
			var callers sync.WaitGroup
			for caller := range r.clients {
				callers.Go(func() { r.passes(caller, currentTime) })
			}
			callers.Wait()
			r.passes("csi", vimsoap.Request("Logout", vm))
			time.Sleep(40 * time.Minute)
		}
		r.expectSessions("after renewals and callers' logouts", 1, 1)
		time.Sleep(30 * time.Minute)
		r.expectSessions("after the last lease", 0, 1)
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestASessionThatHasEndedIsReplacedUnseen(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		r.passes("csi", currentTime)
		r.vcenter.Expire()
		r.passes("csi", currentTime)
		r.vcenter.Expire()
		r.passes("csi", vimsoap.Request("RetrieveProperties", collector))
		r.vcenter.Expire()
		const size = 33 << 20 // It is over the limit of any other request.
		upload := r.request(http.MethodPut, "/folder/a/b.iso?dcPath=dc&dsName=ds", io.LimitReader(zeros{}, size))
		upload.ContentLength = size
		Contains(t, r.send("machine-controller", upload), fmt.Sprint("stored ", size, " bytes"))
		r.expectSessions("after three ends", 1, 4)
	})
}

func TestTheBrokerLogsOut(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"a revoke of one caller": func(r *rig) {
			_, err := r.As(Operator).Revoke(r.t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Subject: "csi"}})
			r.Must(err)
		},
		"the Credential's removal": func(r *rig) { r.Configure(r.credential("other")) },
		"the broker's stop":        func(r *rig) { r.Stop() },
	} {
		withVCenter(t, func(t *testing.T, r *rig) {
			r.passes("free", currentTime)
			r.passes("csi", currentTime)
			end(r)
			r.expectSessions("after "+name, 0, 1)
			Contains(t, r.Audit.String(), "EndSessions")
		})
	}
}

func TestAProbeLeavesNoSession(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		_, err := r.As(Operator).Probe(t.Context(), &pb.ProbeRequest{Ref: Ref("acme")})
		r.Must(err)
		r.expectSessions("after a probe", 0, 1)
	})
}

func TestAReplacedSessionOutlastsItsCalls(t *testing.T) {
	withVCenter(t, func(_ *testing.T, r *rig) {
		r.vcenter.Hold = func() { time.Sleep(8 * time.Second) }
		var clone sync.WaitGroup
		clone.Go(func() { r.passes("free", vimsoap.Request("CloneVM_Task", vm)) })
		synctest.Wait()
		r.setPassword(fakevcenter.Password + "-2")
		time.Sleep(5 * time.Second)
		r.passes("csi", currentTime)
		r.expectSessions("during a call with the old root", 2, 2)
		clone.Wait()
		r.expectSessions("after that call", 1, 2)
	})
}

func TestAWrongPasswordIsNotTriedAgain(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		r.setPassword("a wrong password")
		for caller := range r.clients {
			time.Sleep(10 * time.Second)
			Contains(t, r.send(caller, r.soap("/sdk", currentTime)), "gave the broker no session")
		}
		r.expectSessions("with a wrong password", 0, 1)
	})
}

func TestTheLimitOnSessionsIsNeverPassed(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		const credentials = provider.MaxKeptSessions + 3
		var documents strings.Builder
		for i := range credentials {
			documents.WriteString(r.credential(fmt.Sprint("c", i)))
		}
		r.Configure(documents.String())
		for i := range credentials {
			request := r.soap("/sdk", currentTime).WithContext(t.Context())
			Contains(t, outcome(r.clients["free"].Relay(fmt.Sprint("c", i)).RoundTrip(request)), "200 OK")
		}
		if _, peak, logins := r.vcenter.Sessions(); peak != provider.MaxKeptSessions || logins != credentials {
			t.Errorf("%d sessions were open at once, of %d", peak, logins)
		}
	})
}
