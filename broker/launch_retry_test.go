package broker_test

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// serveS3 serves a bucket. The function sees each request first, and returns a status to refuse it with, or zero.
func (r *launchRig) serveS3(before func(*http.Request) int) *bucket {
	s3 := &bucket{objects: map[string]bool{}}
	r.Serve(strings.TrimPrefix(launchS3, "http://"), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if status := before(req); status != 0 {
			w.WriteHeader(status)
			return
		}
		s3.ServeHTTP(w, req)
	}))
	return s3
}

// In each case a launch fails, and its object is deleted twice. A retry overtakes the second deletion.
func TestNoDeletionTakesARetrysData(t *testing.T) {
	azure := launchClouds["azure"]
	for name, c := range map[string]struct{ writeFails, deletedMeanwhile bool }{
		"a failed write":               {writeFails: true},
		"a deletion during the launch": {deletedMeanwhile: true},
	} {
		test := func(t *testing.T) {
			r := newLaunchRig(t, onlyS3)
			r.BrokerOptions.StorePoll = 5 * time.Second
			r.Start()
			var writes, deletions atomic.Int32
			deleting, retried := make(chan struct{}), make(chan struct{})
			s3 := r.serveS3(func(req *http.Request) int {
				if req.Method == http.MethodPut && writes.Add(1) == 1 && c.writeFails {
					return http.StatusForbidden
				}
				if req.Method == http.MethodDelete && deletions.Add(1) == 2 {
					close(deleting)
					<-retried
				}
				return 0
			})
			relay := r.relayTo("azure")
			r.answerWith(func(w http.ResponseWriter, req *http.Request) {
				if req.Method == http.MethodPut && c.deletedMeanwhile {
					if err := r.send(relay, azure.deletion); err != nil {
						t.Error(err)
					}
					w.WriteHeader(http.StatusConflict)
				}
			})
			go func() { _ = r.send(relay, azure.call+" "+azure.with(bootData)) }()

			select {
			case <-deleting:
			case <-time.After(time.Hour):
				t.Fatal("a write that lands late would stay")
			}
			r.Must(r.try("azure", bootData, http.StatusCreated))
			close(retried)
			time.Sleep(5 * time.Minute)
			if objects := s3.set(false); objects != 1 {
				t.Errorf("the retry's machine finds %d objects", objects)
			}
			r.wantStaged(1)
		}
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}

func TestARetrysWriteThatLandsLateIsRemoved(t *testing.T) {
	withLaunches(t, onlyS3, func(t *testing.T, r *launchRig) {
		var writes atomic.Int32
		var late atomic.Value
		s3 := r.serveS3(func(req *http.Request) int {
			if req.Method == http.MethodPut && writes.Add(1) == 2 {
				late.Store(req.URL.Path)
				return http.StatusForbidden
			}
			return 0
		})
		r.Must(r.try("hetzner", bootData, http.StatusBadRequest))
		time.Sleep(14 * time.Minute)
		if err := r.try("hetzner", bootData, http.StatusOK); err == nil {
			t.Fatal("a write that failed gave a stub")
		}
		time.Sleep(time.Minute)
		s3.mu.Lock()
		s3.objects[late.Load().(string)] = true
		s3.mu.Unlock()
		time.Sleep(time.Hour)
		if s3.set(false) != 0 {
			t.Error("the object stays")
		}
	})
}

// The first machine may have been deleted where the broker could not see it.
func TestAFetchedStubIsSentAgainOnlyWithAToken(t *testing.T) {
	onEachCloud(t, func(t *testing.T, r *launchRig, cloud string) {
		for _, status := range []int{http.StatusOK, hangUp} {
			first := r.launch(cloud, status)
			r.fetch(machine, first, "")
			second := r.launch(cloud, http.StatusOK)
			if hasToken := cloud == "aws"; (first == second) != hasToken {
				t.Fatalf("after %d, the tickets are %s and %s", status, first, second)
			}
			if first != second {
				r.fetch("192.0.2.2", second, "")
			}
		}
	})
}

func TestAFetchedStubIsNotBroughtBackAfterARefusal(t *testing.T) {
	onEachCloud(t, func(_ *testing.T, r *launchRig, cloud string) {
		c, status := launchClouds[cloud], make(chan int)
		r.answerWith(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-status) })
		sent := make(chan error)
		go func() { sent <- r.send(r.relayTo(cloud), c.call+" "+c.with(bootData)) }()
		time.Sleep(time.Second)
		r.fetch(machine, ticketIn(r.received()[0]), "")
		status <- http.StatusConflict
		r.Must(<-sent)
		r.fetch("192.0.2.2", r.launch(cloud, http.StatusOK), "")
	})
}

func TestATokenKeepsItsStubWhileItsMachineIsSlowToBoot(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		ticket := r.launch("aws", http.StatusOK)
		time.Sleep(20 * time.Minute)
		if r.launch("aws", http.StatusOK) != ticket {
			t.Error("EC2 would refuse the token with other parameters")
		}
	})
}

func TestTheSameDataForAnotherMachineIsNoRetry(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		r.configure(resourceText("Bootstrap", "fleet", "{}") + resourceText("Credential", "acme-regions", fmt.Sprintf(
			"{tenant: acme, from: {secretRef: {namespace: acme, name: hetzner}}, callers: [{issuer: platform, subject: %q}], "+
				"caBundle: %q, bootstrap: fleet, endpoints: [%s/v1, %s/v1], http: {api: hetzner}}",
			Subject("acme"), r.CA.PEM, knownHost, compute)))
		c, tickets := launchClouds["hetzner"], map[string]bool{}
		first := c.call + " " + c.with(bootData)
		otherName, otherHost := strings.Replace(first, `"w"`, `"x"`, 1), strings.Replace(first, knownHost, compute, 1)
		for i, request := range []string{first, otherName, otherHost} {
			r.call("regions", request, http.StatusCreated, c.reply)
			tickets[ticketIn(r.received()[i])] = true
		}
		if len(tickets) != 3 {
			t.Errorf("three machines have the tickets %v", tickets)
		}
	})
}

func TestARetryFollowsAChangeOfStorage(t *testing.T) {
	withLaunches(t, onlyS3, func(t *testing.T, r *launchRig) {
		r.serveS3(func(*http.Request) int { return 0 })
		r.Must(r.try("hetzner", bootData, http.StatusBadRequest))
		r.configure(resourceText("Bootstrap", "fleet", "{"+strings.Replace(onlyS3, "bucket: boot", "bucket: other", 1)+"}"))
		r.Must(r.try("hetzner", bootData, http.StatusOK))
		Contains(t, r.received()[1], launchS3+"/other/")
	})
}

func TestPassingThroughAfterAFailedWriteLeavesNothingStaged(t *testing.T) {
	withLaunches(t, onlyS3+", ifCannotStage: PassThrough", func(t *testing.T, r *launchRig) {
		r.serveS3(func(req *http.Request) int {
			if req.Method == http.MethodPut {
				return http.StatusForbidden
			}
			return 0
		})
		r.Must(r.try("hetzner", bootData, http.StatusOK))
		Contains(t, r.received()[0], "data-marker")
		r.wantStaged(0)
	})
}

func TestADeletionDuringTheWriteStopsTheLaunch(t *testing.T) {
	withLaunches(t, onlyS3, func(t *testing.T, r *launchRig) {
		relay := r.relayTo("azure")
		s3 := r.serveS3(func(req *http.Request) int {
			if req.Method == http.MethodPut {
				if err := r.send(relay, launchClouds["azure"].deletion); err != nil {
					t.Error(err)
				}
			}
			return 0
		})
		Contains(t, fmt.Sprint(r.try("azure", bootData, http.StatusOK)), "the machine was released")
		time.Sleep(time.Hour)
		if s3.set(false) != 0 {
			t.Error("the object stays")
		}
	})
}

// The data is written before its Stage line, but only the stub leads to it.
func TestAWriteToS3WithNoAuditLineReleasesNothing(t *testing.T) {
	for _, dies := range []bool{false, true} {
		withLaunches(t, onlyS3, func(t *testing.T, r *launchRig) {
			var written, restarted atomic.Bool
			r.Audit.Before(func() error {
				if written.Load() && !restarted.Load() {
					return errors.New("disk full")
				}
				return nil
			})
			s3 := r.serveS3(func(req *http.Request) int {
				written.Store(true)
				if req.Method == http.MethodDelete && dies && !restarted.Load() {
					return http.StatusForbidden // A broker that has died removes nothing.
				}
				return 0
			})
			if err := r.try("hetzner", bootData, http.StatusOK); reasonOf(err) != fault.AuditUnavailable || !written.Load() {
				t.Fatalf("got %v", err)
			}
			r.wantNothingSent()
			if isLeft := s3.set(false) > 0; isLeft != dies {
				t.Fatalf("the object is left: %v, want %v", isLeft, dies)
			}
			if dies {
				r.Stop()
				restarted.Store(true)
				r.Start()
				time.Sleep(time.Hour)
				Contains(t, r.lastLine("SweepBootData").Storage, "ClusterObjectStore")
			}
			if s3.set(false) != 0 {
				t.Error("the object stays")
			}
			r.wantStaged(0)
		})
	}
}

// Kubermatic's machines run cloud-init a second time with an empty cache, after they have installed packages.
func TestHowLongAMachineCanFetchAgain(t *testing.T) {
	for _, c := range []struct {
		spec, data string
		window     time.Duration
	}{
		{"", bootData, 10 * time.Minute},
		{"retryWindow: 2m", bootData, 2 * time.Minute},
		{"retryWindow: 1h", bootData, time.Hour},
		{"", `{"ignition": {"version": "3.0.0"}, "passwd": {"users": [{"name": "data-marker"}]}}`, time.Minute},
	} {
		withLaunches(t, c.spec, func(_ *testing.T, r *launchRig) {
			r.Must(r.try("hetzner", c.data, http.StatusOK))
			ticket := regexp.MustCompile(`/boot/(\w+)`).FindStringSubmatch(r.received()[0])[1]
			r.fetch(machine, ticket, "")
			time.Sleep(c.window - time.Second)
			r.fetch(machine, ticket, "")
			r.fetch("192.0.2.2", ticket, fault.TicketReplayed)
			time.Sleep(2 * time.Second)
			r.fetch(machine, ticket, fault.TicketReplayed)
		})
	}
}
