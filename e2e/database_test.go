//go:build e2e

package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/pgtest"
)

// failoverPromise is how soon after a failover a suspend must work.
const failoverPromise = 15 * time.Second

// newDatabaseWorld has two tenants, and an STS that counts its calls.
func newDatabaseWorld(t *testing.T) *world {
	w := newWorld(t)
	sts := httptest.NewServer(w.STS)
	t.Cleanup(sts.Close)
	var documents string
	for _, tenant := range []string{"acme", "globex"} {
		key := Root(tenant)
		w.STS.AddKey(key)
		w.STS.AddRole(Role(tenant), fakests.Role{})
		w.Mount("secrets/cluster-"+tenant+"/cloud", map[string]string{"accessKeyId": key.ID, "secretAccessKey": key.Secret})
		documents += Credential(tenant, append(FromSecret(tenant), STSURL, sts.URL)...)
	}
	w.Configure(documents)
	return w
}

// metric returns the value of the broker's series that matches a pattern.
func (w *world) metric(broker *process, pattern string) float64 {
	w.t.Helper()
	_, text, err := httpGet(w.t.Context(), http.DefaultTransport, "http://"+w.await(broker, `metrics=(\S+)`)+"/metrics", "")
	w.Must(err)
	value, found := metricValue(text, pattern)
	if !found {
		w.t.Fatalf("%s is missing", pattern)
	}
	return value
}

func (w *world) storeHealthy(broker *process) bool {
	return w.metric(broker, "credbroker_store_reachable") == 1
}

func (w *world) awaitStore(broker *process, healthy bool) {
	w.t.Helper()
	w.eventually("credbroker_store_reachable to be "+strconv.FormatBool(healthy), func() bool {
		time.Sleep(50 * time.Millisecond)
		return w.storeHealthy(broker) == healthy
	})
}

// limitFileSize makes a process's writes fail past a size, as they do on a full disk.
func (w *world) limitFileSize(p *process, bytes string) {
	w.run("prlimit", "--pid", strconv.Itoa(p.Process.Pid), "--fsize="+bytes+":")
}

func (w *world) connectTo(database string) (exec func(statement string)) {
	conn, err := pgx.Connect(w.t.Context(), database)
	w.Must(err)
	w.t.Cleanup(func() { _ = conn.Close(w.t.Context()) })
	return func(statement string) {
		w.t.Helper()
		_, err := conn.Exec(w.t.Context(), statement)
		w.Must(err)
	}
}

// checkUnwritable needs a broker that has a session of acme's, and none of globex's.
func (w *world) checkUnwritable(broker *process, addr string) {
	w.t.Helper()
	before := len(w.STS.Calls())
	Contains(w.t, w.fails(w.as(Subject("globex")), "credctl", "get", "globex", "--endpoint", Endpoint, "--addr", addr), "STORE_UNAVAILABLE")
	if mints := len(w.STS.Calls()) - before; mints > 1 {
		w.t.Errorf("one get has minted %d sessions that could not be recorded", mints)
	}
	if w.storeHealthy(broker) {
		w.t.Error("credbroker_store_reachable is 1")
	}
	Contains(w.t, w.run(w.as(Operator), "credctl", "status", "--addr", addr), "cannot be written", "failing")
	if got := w.verdict(addr, "acme"); got != "" {
		w.t.Errorf("a cached session gets %s", got)
	}
}

func TestDatabaseOnAFullDisk(t *testing.T) {
	w := newDatabaseWorld(t)
	broker, addr := w.serve("--data-dir", "data", "--audit-log", "-")
	w.run(w.as(Subject("acme")), "credctl", "get", "acme", "--endpoint", Endpoint)
	log, err := os.Stat(w.Path("data/credbroker.db-wal"))
	w.Must(err)
	w.limitFileSize(broker, strconv.FormatInt(log.Size()+6<<10, 10)) // One page fits, and a lease does not.
	w.checkUnwritable(broker, addr)
	Contains(t, w.fails(w.as(Operator), "credctl", "suspend", "--tenant", "acme", "--timeout", "2s"), "the order has no effect")
	if strings.Contains(broker.out.String(), "can be written again") {
		t.Error("the store was called healthy while the disk was full")
	}

	w.limitFileSize(broker, "unlimited")
	w.awaitStore(broker, true)
	if acme, globex := w.verdict(addr, "acme"), w.verdict(addr, "globex"); acme != "" || globex != "" {
		t.Errorf("with room again, the tenants get %q and %q", acme, globex)
	}
}

func TestDatabaseReadOnly(t *testing.T) {
	w, database := newDatabaseWorld(t), pgtest.Start(t).NewDatabase()
	broker, addr := w.serve("--database-url", database+"&application_name=demoted")
	_, other := w.serve("--database-url", database+"&default_transaction_read_only=off")
	w.run(w.as(Subject("acme")), "credctl", "get", "acme", "--endpoint", Endpoint, "--addr", addr)

	// A connection keeps the setting that it began with, like one to a server that is no longer the primary.
	exec := w.connectTo(database)
	exec(`ALTER ROLE credbroker SET default_transaction_read_only = on`)
	exec(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'demoted'`)
	w.checkUnwritable(broker, addr)
	w.run(w.as(Operator), "credctl", "suspend", "--tenant", "acme", "--addr", other)
	w.eventually("the other replica's suspension", func() bool { return w.verdict(addr, "acme") == fault.Suspended })

	exec(`ALTER ROLE credbroker RESET default_transaction_read_only`)
	w.awaitStore(broker, true)
	w.run(w.as(Subject("globex")), "credctl", "get", "globex", "--endpoint", Endpoint, "--addr", addr)
}

func TestDatabaseFailsOverSilently(t *testing.T) {
	w, postgres := newDatabaseWorld(t), pgtest.Start(t)
	database, proxy := postgres.NewDatabase(), postgres.NewProxy()
	_, addr := w.serve("--database-url", proxy.URL(database))
	w.run(w.as(Subject("acme")), "credctl", "get", "acme", "--endpoint", Endpoint)

	// Orders that wait for a lock fill the pool, as a busy broker's mints would.
	exec, operator := w.connectTo(database), w.as(Operator)
	exec(`BEGIN; LOCK TABLE control IN EXCLUSIVE MODE`)
	var orders sync.WaitGroup
	for range 8 {
		orders.Go(func() { _, _ = w.try(operator, "credctl", "resume", "--tenant", "nobody") })
	}
	w.eventually("a full pool", func() bool {
		waiting := w.run(os.Getenv("E2E_POSTGRES")+"/psql", "-Atc", `SELECT count(*) >= 7 FROM pg_locks WHERE NOT granted`, database)
		return waiting == "t\n"
	})
	exec(`COMMIT`)
	orders.Wait()

	proxy.FailOver()
	w.run(operator, "credctl", "suspend", "--tenant", "acme", "--timeout", failoverPromise.String())
	w.eventually("the suspension", func() bool { return w.verdict(addr, "acme") == fault.Suspended })
	w.run(w.as(Subject("globex")), "credctl", "get", "globex", "--endpoint", Endpoint)
}

func TestDatabaseHangsDuringAnOrder(t *testing.T) {
	w, postgres := newDatabaseWorld(t), pgtest.Start(t)
	database, proxy := postgres.NewDatabase(), postgres.NewProxy()
	_, addr := w.serve("--database-url", proxy.URL(database))
	exec, operator := w.connectTo(database), w.as(Operator)

	t.Log("the commit arrives, and its reply is lost")
	proxy.LoseReply("generation + 1", "commit")
	out, _ := w.try(operator, "credctl", "suspend", "--tenant", "acme")
	Contains(t, out, "OUTCOME_UNKNOWN", "may have taken effect", "credctl status")
	w.eventually("the suspension", func() bool { return w.verdict(addr, "acme") == fault.Suspended })
	Contains(t, w.auditLog(), `"reason":"OUTCOME_UNKNOWN"`)

	t.Log("credctl gives up while the order waits for a lock")
	exec(`BEGIN; LOCK TABLE control IN EXCLUSIVE MODE`)
	Contains(t, w.fails(operator, "credctl", "resume", "--tenant", "acme", "--timeout", "2s"), "may have taken effect", "credctl status")
	w.eventually("the order to be dropped", func() bool { return strings.Contains(w.auditLog(), `"action":"Resume"`) })
	exec(`COMMIT`)
	w.run(operator, "credctl", "revoke", "--tenant", "globex") // It queues behind whatever still waits.
	if got := w.verdict(addr, "acme"); got != fault.Suspended {
		t.Errorf("the resume took effect after credctl had given up: %q", got)
	}
}
