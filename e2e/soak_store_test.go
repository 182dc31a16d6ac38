//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	// lasting is a tenant whose sessions last an hour. Those of the others are renewed
	// too often to show what becomes of a cached one, and are too short to be served stale.
	lasting = "umbrella"

	soakGrace = 4 * time.Second
	// revokePromise is how soon every replica drops a revoked session.
	revokePromise = 2 * time.Second

	servedBySQLite  = "served: Issue on SQLite"
	refusedBySQLite = "refused: a full disk"
)

// A lastingSTS serves the lasting tenant.
type lastingSTS struct {
	fakests.STS
	url  string
	down atomic.Bool
}

func (s *soak) startLastingSTS() {
	s.lasting.AddRole(Role(lasting), fakests.Role{})
	s.lasting.Set(fakests.Faults{Before: func(w http.ResponseWriter, _ *http.Request, _ fakests.Call) bool {
		down := s.lasting.down.Load()
		if down {
			stsxml.Error(w, http.StatusServiceUnavailable, "ServiceUnavailable", "Try again.", "soak")
		}
		return down
	}})
	server := httptest.NewServer(&s.lasting.STS)
	s.t.Cleanup(server.Close)
	s.lasting.url = server.URL
	s.rotateLastingRoot()
}

func (s *soak) rotateLastingRoot() {
	key := fakests.Key{ID: "AKIA" + rand.Text()[:16], Secret: "root/marker+" + rand.Text()}
	s.lasting.AddKey(key)
	s.mountRoot(lasting, key)
}

// askLasting asks one replica, once, for the lasting tenant's session.
func (s *soak) askLasting(replica int) (keyID string, refusal fault.Reason) {
	caller := s.dial(s.addrs[replica], s.Issuer.Token(Subject(lasting), time.Hour))
	defer caller.Close()
	asked := time.Now()
	reply, err := caller.ask(s.t.Context(), lasting, Endpoint)
	if err != nil {
		return "", Reason(err)
	}
	keyID = reply.GetCredential().GetAws().GetAccessKeyId()
	s.ledger.receive(receipt{
		path: servedBy(lasting, "Issue", replica), tenant: lasting, keyID: keyID, requestID: reply.GetRequestId(),
		at: asked, expires: reply.GetCredential().GetExpiresAt().AsTime(),
	})
	return keyID, ""
}

// awaitLasting waits until each replica gives one answer, and returns their sessions.
func (s *soak) awaitLasting(want fault.Reason) []string {
	keyIDs := make([]string, len(s.addrs))
	for i := range s.addrs {
		s.poll("the lasting tenant to get "+strconv.Quote(string(want)), func() bool {
			var got fault.Reason
			keyIDs[i], got = s.askLasting(i)
			return got == want
		})
	}
	return keyIDs
}

func (s *soak) order(words ...string) string {
	return s.run(append([]string{s.as(Operator), "credctl", "--addr", strings.Join(s.addrs, ",")}, words...)...)
}

// fallBackOnStale makes a renewal due, by a new root, while STS is down.
func (s *soak) fallBackOnStale() {
	cached := s.awaitLasting("")
	s.lasting.down.Store(true)
	s.rotateLastingRoot()
	const staleCount = `credbroker_cache_requests_total\{result="stale"\}`
	for i, replica := range s.replicas {
		before := s.metric(replica, staleCount)
		s.poll("a stale session", func() bool {
			if got, refusal := s.askLasting(i); got != cached[i] {
				s.t.Fatalf("with STS down, replica %d gave %q (%s) in place of %s", i, got, refusal, cached[i])
			}
			return s.metric(replica, staleCount) > before
		})
	}
	s.lasting.down.Store(false)
	for i := range s.replicas {
		s.poll("a session of the new root", func() bool {
			got, refusal := s.askLasting(i)
			return refusal == "" && got != cached[i]
		})
	}
}

func (s *soak) outlastGrace() {
	cached := s.awaitLasting("")
	s.postgres.Stop()
	s.awaitStore(s.replicas[0], false)
	if got, refusal := s.askLasting(0); got != cached[0] {
		s.t.Errorf("within the grace, got %q (%s) in place of the cached session", got, refusal)
	}
	s.awaitLasting(fault.StoreUnavailable)
	s.postgres.Restart()
}

func (s *soak) failOverSilently() {
	s.awaitLasting("")
	s.proxy.FailOver()
	began := time.Now()
	s.order("suspend", "--tenant", lasting, "--timeout", failoverPromise.String())
	s.awaitLasting(fault.Suspended)
	if took := time.Since(began); took > failoverPromise {
		s.t.Errorf("the suspension reached every replica %v after the failover", took)
	}
	s.order("resume", "--tenant", lasting)
}

// revoke leaves it to the ledger to see that no revoked session is served.
func (s *soak) revoke() {
	cached := s.awaitLasting("")
	for _, tenant := range []string{steady, lasting} {
		reply := s.order("revoke", "--tenant", tenant, "-o", "json")
		keyIDs := regexp.MustCompile(`\bASIA\w+`).FindAllString(reply, -1)
		if len(keyIDs) == 0 {
			s.t.Errorf("nothing of %s was revoked: %s", tenant, reply)
		}
		if tenant == lasting {
			Contains(s.t, reply, cached...)
		}
		s.ledger.revoke(keyIDs, time.Now().Add(revokePromise))
	}
	time.Sleep(revokePromise)
	s.awaitLasting("")
}

// A loneBroker runs on SQLite beside the replicas, since its disk can be filled with no harm to anything else.
type loneBroker struct {
	*process
	client *client.Client
	keyIDs sync.Map
}

func (s *soak) startLoneBroker() {
	s.lone.process = s.launch(s.brokerCommand("127.0.0.1:0", "--data-dir", "lone", "--audit-log", "/dev/null"))
	s.lone.client = s.client(s.await(s.lone.process, `msg=serving .*addr=(\S+)`), Subject(steady))
}

func (s *soak) useLoneBroker(ctx context.Context) {
	for got, err := range s.lone.client.Watch(ctx, steady, Endpoint) { // Issue would hide a refusal behind its retries.
		if err == nil {
			s.lone.keyIDs.Store(got.AWS.AccessKeyID, true)
			s.ledger.count(servedBySQLite)
		} else if strings.HasPrefix(err.Error(), string(fault.StoreUnavailable)) {
			s.ledger.count(refusedBySQLite)
		}
		break
	}
}

func (s *soak) fillLoneDisk() {
	awaitMore := func(what string) {
		before := s.ledger.counted(what)
		s.eventually(what, func() bool { return s.ledger.counted(what) > before })
	}
	s.limitFileSize(s.lone.process, "0")
	awaitMore(refusedBySQLite)
	s.awaitStore(s.lone.process, false)
	s.limitFileSize(s.lone.process, "unlimited")
	s.awaitStore(s.lone.process, true)
	awaitMore(servedBySQLite)
}

func (s *soak) checkLoneLeases() {
	db, err := sql.Open("sqlite", s.Path("lone/credbroker.db")+"?_pragma=busy_timeout(5000)")
	s.Must(err)
	defer db.Close()
	for keyID := range s.lone.keyIDs.Range {
		var leases int
		s.Must(db.QueryRow(`SELECT count(*) FROM leases WHERE key_id = $1`, keyID).Scan(&leases))
		if leases != 1 {
			s.ledger.violation("%d leases on SQLite for %s", leases, keyID)
		}
	}
}
