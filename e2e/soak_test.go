//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/pgtest"
)

// Each tenant of the soak has its own trouble.
const (
	steady    = "acme"    // Its root rotates.
	withdrawn = "globex"  // Its caller or endpoint is removed, and put back.
	starved   = "initech" // STS fails it until its sessions have expired.
)

var soakTenants = []string{steady, withdrawn, starved}

// A soak is three replicas on PostgreSQL, an agent for each tenant, intercepting agents, and their clients.
type soak struct {
	*world
	random   *rand.Rand // Only the test's own goroutine draws from it.
	postgres *pgtest.Server
	database string
	proxy    *pgtest.Proxy
	lasting  lastingSTS
	sts      *moodySTS
	stsURL   string
	apiURL   string

	addrs    []string
	replicas []*process // The first is never killed or restarted, so that a leak shows in it.
	agents   map[string]string
	lone     loneBroker

	cloud                      *ledgerCloud
	pods                       []soakPod
	held                       relayedPlaceholders
	promptService, lateService *soakService

	// restarts is odd during a rolling restart.
	restarts atomic.Int64
	// withdrawals is odd while all replicas and the agent are known to refuse that tenant.
	withdrawals atomic.Int64
	ledger      *ledger
}

func TestSoak(t *testing.T) {
	length, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK"), "15s"))
	if err != nil {
		t.Fatal("SOAK: ", err)
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SOAK_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal("SOAK_SEED: ", err)
	}
	s := startSoak(t, seed)
	ctx, cancel := context.WithCancel(t.Context())
	var load sync.WaitGroup
	stop := func() { cancel(); load.Wait() }
	defer stop()
	s.drive(ctx, &load, seed)
	s.awaitService(starved)
	gauges := s.followGauges(ctx, &load)

	faults, began := s.faults(), time.Now()
	for round := 0; round == 0 || time.Since(began) < length; round++ {
		dry := s.starve()
		s.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for _, f := range faults {
			f.inject()
			s.ledger.count("fault: " + f.name)
			s.awaitService(steady)
			if t.Failed() {
				t.Fatalf("stopped after %q in round %d, with SOAK_SEED=%d", f.name, round, seed)
			}
		}
		time.Sleep(time.Until(dry))
		s.sts.starving.Store(false)
		s.awaitService(soakTenants...)
	}
	stop()

	s.checkRecords()
	s.checkLoneLeases()
	for _, g := range gauges {
		g.checkFlat(t)
	}
	t.Logf("%v with SOAK_SEED=%d:\n%s", time.Since(began).Round(time.Second), seed, s.ledger.summary())
}

func startSoak(t *testing.T, seed uint64) *soak {
	s := &soak{
		world: newWorld(t), random: rand.New(rand.NewPCG(seed, 0)), postgres: pgtest.Start(t), //nolint:gosec // It must be repeatable.
		agents: map[string]string{}, ledger: newLedger(t), replicas: make([]*process, 3),
	}
	s.database, s.sts = s.postgres.NewDatabase(), newMoodySTS(s.STS, s.ledger)
	sts, api := httptest.NewServer(s.STS), httptest.NewServer(s.ledger.api())
	t.Cleanup(sts.Close)
	t.Cleanup(api.Close)
	s.stsURL, s.apiURL = sts.URL, api.URL
	for _, tenant := range soakTenants {
		s.STS.AddRole(Role(tenant), fakests.Role{})
		s.mountRoot(tenant, Root(tenant))
	}
	s.proxy = s.postgres.NewProxy()
	s.startLastingSTS()
	s.startLedgerCloud()
	s.mountRelayedRoots()
	s.configure()
	s.startLoneBroker()
	for range s.replicas {
		s.addrs = append(s.addrs, s.freeAddr())
	}
	for i := range s.replicas {
		s.startReplica(i)
	}
	for _, tenant := range soakTenants {
		agent := s.start(s.as(Subject(tenant)), "CREDBROKER_ADDR="+strings.Join(s.addrs, ","), "CREDBROKER_PLACEHOLDER="+soakPlaceholder,
			"credbroker-agent", "--listen", "127.0.0.1:0")
		s.agents[tenant] = "http://" + s.await(agent, `msg=serving .*addr=(\S+)`)
	}
	s.startPods()
	return s
}

func (s *soak) startReplica(i int) {
	age := 20 * time.Second
	if i == 1 {
		age = shortConnectionAge
	}
	cmd := s.brokerCommand(s.addrs[i], "--audit-log", "audit-"+strconv.Itoa(i)+".log", "--connection-age", age.String(),
		"--database-grace", soakGrace.String(), "--drain-delay", soakDrain.String(), "--placeholder-key-file", "placeholder.key")
	cmd.Env = append([]string{"HTTPS_PROXY=" + s.cloud.proxyURL}, cmd.Env...)
	cmd.Env = append([]string{"CREDBROKER_DATABASE_URL=" + s.proxy.URL(s.database), Variable(steady) + "_API_TOKEN=" + APIToken(steady)}, cmd.Env...)
	s.replicas[i] = s.launch(cmd)
	s.await(s.replicas[i], "msg=serving")
}

func (s *soak) mountRoot(tenant string, key fakests.Key) {
	s.STS.AddKey(key)
	s.Mount("secrets/cluster-"+tenant+"/cloud", map[string]string{"accessKeyId": key.ID, "secretAccessKey": key.Secret})
}

// configure writes the documents, with replacements in those of the withdrawn tenant.
func (s *soak) configure(oldNew ...string) {
	documents := s.APICredential(steady, API, s.apiURL+"/v1") + s.relayedDocuments()
	documents += Credential(lasting, append(FromSecret(lasting), STSURL, s.lasting.url)...)
	for _, tenant := range soakTenants {
		changes := append(FromSecret(tenant), STSURL, s.stsURL)
		if tenant == withdrawn {
			changes = append(changes, oldNew...)
		}
		documents += Credential(tenant, changes...)
	}
	s.Configure(documents)
}

// awaitService returns once each tenant has been served again on every path.
func (s *soak) awaitService(tenants ...string) {
	s.t.Helper()
	wanted := map[string]int{}
	want := func(path string, more int) { wanted[path] = s.ledger.counted(path) + more }
	for i := range s.addrs {
		want(servedBy(steady, "Relay", i), 2)
		for _, tenant := range tenants {
			want(servedBy(tenant, "Issue", i), 3)
		}
	}
	for _, tenant := range tenants {
		want(servedBy(tenant, "agent", 0), 3)
		if len(tenants) > 1 { // A stream is silent until its next renewal, so only the end of a round waits for it.
			want(servedBy(tenant, "Watch", 0), 1)
		}
	}
	for path, n := range wanted {
		s.eventually(path, func() bool { return s.ledger.counted(path) >= n })
	}
}
