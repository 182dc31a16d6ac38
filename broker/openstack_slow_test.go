package broker_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// behind puts a gateway before Keystone. It gets each call as "login", "create" or the method.
// Like the real one, Keystone goes on with a call whose client has hung up.
func (o *openstack) behind(gateway func(call string, w http.ResponseWriter, pass func(http.ResponseWriter))) {
	o.Serve("gateway.test:443", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // Keystone refuses what is cut short.
		r.Body = io.NopCloser(bytes.NewReader(body))
		call := r.Method
		if strings.HasSuffix(r.URL.Path, "/auth/tokens") {
			call = "login"
		} else if r.Method == http.MethodPost {
			call = "create"
		}
		gateway(call, w, func(w http.ResponseWriter) { o.ServeHTTP(w, r) })
	}))
	o.Configure(strings.Replace(o.document(), "authURL: https://cloud.test", "authURL: https://gateway.test", 1))
}

func (o *openstack) takesForEachPost(delay time.Duration) {
	o.behind(func(call string, w http.ResponseWriter, pass func(http.ResponseWriter)) {
		if call == "login" || call == "create" {
			time.Sleep(delay)
		}
		pass(w)
	})
	o.t.Cleanup(func() { time.Sleep(delay) })
}

func (o *openstack) expectCredentials(want int) {
	o.t.Helper()
	if names := o.credentialNames(); len(names) != want {
		o.t.Errorf("Keystone has the application credentials %q, want %d; the calls were:\n%s", names, want, o.calls)
	}
}

func TestASlowKeystoneMintsOnceForEachCaller(t *testing.T) {
	for delay, limit := range map[time.Duration]time.Duration{
		3 * time.Second: 0, 6 * time.Second: 0, 15 * time.Second: time.Minute,
	} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.takesForEachPost(delay)
			o.BrokerOptions.CloudTimeout = limit
			o.Start()
			var callers sync.WaitGroup
			for _, subject := range []string{Subject("acme"), "other"} {
				callers.Go(func() {
					if _, err := o.As(subject).Try("acme", novaURL); err != nil {
						t.Errorf("with %v for each POST: %v", delay, err)
					}
				})
			}
			callers.Wait()
			o.expectCredentials(2)
		})
	}
}

func TestAnImpatientCallerGetsASlowKeystonesTokenOnALaterTry(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.takesForEachPost(3 * time.Second)
		o.Start()
		try := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			_, err := o.As(Subject("acme")).Issue(ctx, &pb.IssueRequest{Ref: Ref("acme"), Endpoint: novaURL})
			return err
		}
		if try() == nil {
			t.Fatal("Keystone was not slow")
		}
		time.Sleep(8 * time.Second)
		o.Must(try())
		o.expectCredentials(1)
	})
}

func TestAnOldSessionStandsInOnlyForItsOwnProject(t *testing.T) {
	for _, c := range []struct {
		password, project string
		whileMinting      bool
		served            bool
	}{
		{password: "rotated", project: fakekeystone.Project, served: true},
		{password: fakekeystone.Password, project: "other"},
		{password: fakekeystone.Password, project: "other", whileMinting: true},
	} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.takesForEachPost(3 * time.Second)
			acme := o.Start().As(Subject("acme"))
			var first sync.WaitGroup
			first.Go(func() {
				if _, err := acme.Try("acme", novaURL); err != nil {
					t.Error(err)
				}
			})
			defer first.Wait()
			time.Sleep(time.Second)
			if !c.whileMinting {
				first.Wait()
			}
			o.mount("username", fakekeystone.Username, "password", c.password, "project", c.project)
			time.Sleep(2 * time.Second)
			if _, err := acme.Try("acme", novaURL); (err == nil) != c.served {
				t.Errorf("%+v: got %v", c, err)
			}
		})
	}
}

func TestAnOlderMintDoesNotReplaceANewerOne(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		var creates atomic.Int32
		o.behind(func(call string, w http.ResponseWriter, pass func(http.ResponseWriter)) {
			if call == "create" && creates.Add(1) == 1 {
				time.Sleep(15 * time.Second)
			}
			pass(w)
		})
		acme := o.Start().As(Subject("acme"))
		var older sync.WaitGroup
		older.Go(func() {
			if _, err := acme.Try("acme", novaURL); err != nil {
				t.Error(err)
			}
		})
		time.Sleep(time.Second)
		// To the broker, a project that is named in another way is another scope.
		o.mount("username", fakekeystone.Username, "password", fakekeystone.Password, "projectID", fakekeystone.ProjectID)
		time.Sleep(2 * time.Second)
		newer := o.issue(Subject("acme"))
		older.Wait()
		if got := o.issue(Subject("acme")); got.GetLeaseId() != newer.GetLeaseId() {
			t.Errorf("the newer session has left the cache; Keystone has made %d credentials", creates.Load())
		}
	})
}

func TestAMintThatTimesOutLeavesNothingAtKeystone(t *testing.T) {
	// The time is up in the first login, in the create, and in the second login.
	for _, limit := range []time.Duration{2 * time.Second, 5 * time.Second, 8 * time.Second} {
		withOpenStack(t, func(_ *testing.T, o *openstack) {
			o.takesForEachPost(3 * time.Second)
			o.BrokerOptions.CloudTimeout = limit
			o.Start()
			o.fails(fault.UpstreamUnavailable, "--cloud-timeout")
			o.expectCredentials(0)
			time.Sleep(3 * time.Second)
			o.expectCredentials(0)
		})
	}
}

func TestABrokerThatStopsInAMintLeavesNothingAtKeystone(t *testing.T) {
	for _, after := range []time.Duration{4 * time.Second, 7 * time.Second} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.takesForEachPost(3 * time.Second)
			o.Start()
			ctx, cancel := context.WithTimeout(t.Context(), after)
			defer cancel()
			_, _ = o.As(Subject("acme")).Issue(ctx, &pb.IssueRequest{Ref: Ref("acme"), Endpoint: novaURL}) // It times out.
			o.Stop()
			time.Sleep(3 * time.Second)
			Contains(t, o.calls.String(), "POST /identity/v3/users/")
			o.expectCredentials(0)
		})
	}
}

func TestACreateWhoseReplyIsLostLeavesNothingAtKeystone(t *testing.T) {
	type pass = func(http.ResponseWriter)
	for name, c := range map[string]struct {
		onCreate func(http.ResponseWriter, pass)
		// goneAfter is zero if the mint itself deletes what it made.
		goneAfter time.Duration
	}{
		"the connection breaks": {onCreate: func(_ http.ResponseWriter, pass pass) {
			pass(httptest.NewRecorder())
			panic(http.ErrAbortHandler)
		}},
		"the reply is empty": {onCreate: func(w http.ResponseWriter, pass pass) {
			pass(httptest.NewRecorder())
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, "{}")
		}},
		"the reply never comes": {onCreate: func(_ http.ResponseWriter, pass pass) {
			pass(httptest.NewRecorder())
			time.Sleep(30 * time.Second)
		}},
		"a gateway gives up, and Keystone finishes later": {func(w http.ResponseWriter, pass pass) {
			time.AfterFunc(20*time.Second, func() { pass(httptest.NewRecorder()) })
			w.WriteHeader(http.StatusGatewayTimeout)
		}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			withOpenStack(t, func(t *testing.T, o *openstack) {
				o.behind(func(call string, w http.ResponseWriter, pass pass) {
					if call == "create" {
						c.onCreate(w, pass)
					} else {
						pass(w)
					}
				})
				o.BrokerOptions.StorePoll = time.Second // It sets how often sweeps are due.
				o.Start()
				if _, err := o.As(Subject("acme")).Try("acme", novaURL); Reason(err) != fault.UpstreamUnavailable {
					t.Error(err)
				}
				time.Sleep(c.goneAfter)
				Contains(t, o.calls.String(), "POST /identity/v3/users/")
				o.expectCredentials(0)
				time.Sleep(10 * time.Second) // The gateway returns.
			})
		})
	}
}
