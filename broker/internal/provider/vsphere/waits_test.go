package vsphere_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/protocol/vsphere"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/cloud/vimsoap"
	"github.com/credbroker/credbroker/internal/endpoint"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

var (
	createFilter = vimsoap.Request("CreateFilter", collector)
	waitFrom7    = vimsoap.Request("WaitForUpdatesEx", collector, vimsoap.Text("version", "7"))
)

// A client whose collector was created again still has the old one's version, until an update brings another.
func TestAnEmptyWaitDoesNotMakeAnOldVersionValid(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		r.passes("csi", createFilter)
		r.vcenter.Quiet.Store(true)
		r.passes("csi", waitFrom7)
		r.vcenter.Quiet.Store(false)
		Contains(t, r.passes("csi", waitFrom7), "version&gt;&lt;/")
		Contains(t, r.passes("csi", waitFrom7), "version&gt;7&lt;/")
	})
}

func TestAWaitThroughTheAgentOutlastsAnOutageOfVCenter(t *testing.T) {
	withVCenter(t, func(t *testing.T, r *rig) {
		host, err := endpoint.Parse(origin)
		r.Must(err)
		services := protocol.Services{Relay: relay.New(r.clients["csi"], nil, 64<<20, promauto.With(nil))}
		agent := vsphere.Definition.New(services).(protocol.Interceptor)
		r.Serve("127.0.0.1:9911", http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			handler, _ := agent.Intercept(request, protocol.Host{Origin: host})
			if err := handler.Serve(w, request); err != nil {
				http.Error(w, err.Error(), http.StatusBadGateway)
			}
		}))
		toAgent := &http.Transport{DialContext: r.Net.Dial, DisableKeepAlives: true}
		passes := func(body []byte) {
			t.Helper()
			request := r.soap("/sdk", body)
			request.URL.Scheme, request.URL.Host = "http", "127.0.0.1:9911"
			Contains(t, outcome(toAgent.RoundTrip(request)), "200 OK")
		}
		passes(createFilter)
		r.vcenter.Away.Store(true)
		time.AfterFunc(5*time.Second, func() { r.vcenter.Away.Store(false) })
		passes(waitFrom7)
	})
}

func TestTheKeyInAnObjectsReferenceRaisesNoAlarm(t *testing.T) {
	const alarm = "held the credential"
	withVCenter(t, func(t *testing.T, r *rig) {
		Contains(t, r.passes("csi", createFilter), "session[*")
		synctest.Wait()
		if log := r.Audit.String(); strings.Contains(log, alarm) {
			t.Errorf("an ordinary reply has raised the alarm:\n%s", log)
		}
		r.passes("csi", currentTime) // The stand-in echoes the session's cookie.
		synctest.Wait()
		Contains(t, r.Audit.String(), alarm)
	})
}
