//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const refusedTrespass = "refused: an unpaired endpoint, or another's Credential"

// A receipt is one success, as a client saw it. A relayed call has no key, and an agent's answer no request id.
type receipt struct {
	path, tenant, keyID, requestID string
	// at is when the request began, so that a slow machine cannot make a session look expired.
	at, expires time.Time
	unpaired    bool
}

func (r receipt) String() string {
	return fmt.Sprintf("%s, key %q, request %q, at %s, expiring %s", r.path, r.keyID, r.requestID, r.at.UTC().Format(time.StampMilli), r.expires.UTC().Format(time.StampMilli))
}

// A ledger holds all that the soak's clients received.
type ledger struct {
	t        *testing.T
	mu       sync.Mutex
	counts   map[string]int
	receipts []receipt
	// revoked has, for each revoked key, the time from which no replica may serve it.
	revoked sync.Map
}

func newLedger(t *testing.T) *ledger { return &ledger{t: t, counts: map[string]int{}} }

func servedBy(tenant, way string, replica int) string {
	return fmt.Sprintf("served: %s/%s/%d", way, tenant, replica)
}

func (l *ledger) count(what string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[what]++
	return l.counts[what]
}

func (l *ledger) counted(what string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[what]
}

func (l *ledger) violation(format string, args ...any) {
	if l.count("violations") <= 10 {
		l.t.Errorf(format, args...)
	}
}

func (l *ledger) receive(r receipt) {
	if r.unpaired {
		l.violation("unpaired: %v", r)
	} else if r.keyID != "" && !r.expires.After(r.at) {
		l.violation("expired: %v", r)
	}
	// An agent that is reconnecting may take longer. Its answers have no request id.
	if from, ok := l.revoked.Load(r.keyID); ok && r.requestID != "" && r.at.After(from.(time.Time)) {
		l.violation("revoked: %v", r)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[r.path]++
	l.receipts = append(l.receipts, r)
}

func (l *ledger) revoke(keyIDs []string, from time.Time) {
	for _, keyID := range keyIDs {
		l.revoked.LoadOrStore(keyID, from)
	}
}

// api is the cloud of the relayed calls. It says the token back.
func (l *ledger) api() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/servers" || r.Header.Get("Authorization") != "Bearer "+APIToken(steady) {
			l.violation("unpaired, or with no token: a relayed call to %s", r.URL.Path)
		}
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, APIToken(steady))
	})
}

func (l *ledger) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	sums := map[string]int{}
	for what, n := range l.counts {
		what, _, _ = strings.Cut(what, "/")
		sums[what] += n
	}
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(sums)) {
		fmt.Fprintf(&text, "%8d %s\n", sums[what], what)
	}
	return text.String()
}

// checkRecords looks for each receipt in the database and the audit logs. The clients must have stopped.
func (s *soak) checkRecords() {
	leases, released, sessions := s.leaseExpiries(), s.releases(), map[string]bool{}
	for _, r := range s.ledger.receipts {
		if !released[recordKey{r.tenant, r.keyID, r.requestID}] {
			s.ledger.violation("no audit line: %v", r)
		}
		if r.keyID == "" {
			continue
		}
		if expires, ok := leases[recordKey{tenant: r.tenant, keyID: r.keyID}]; !ok {
			s.ledger.violation("no lease: %v", r)
		} else if !expires.After(r.at) {
			s.ledger.violation("expired at %v, by its lease: %v", expires, r)
		}
		if !sessions[r.keyID] {
			sessions[r.keyID] = true
			s.ledger.count("sessions received")
		}
	}
	// Each tenant has a session at each replica, and each of those must have been renewed.
	if refused := s.ledger.counted(refusedTrespass); len(sessions) < 2*len(soakTenants)*len(s.addrs) || refused < 100 {
		s.t.Errorf("that was no load: %d sessions and %d refusals", len(sessions), refused)
	}
}

type recordKey struct{ tenant, keyID, requestID string }

func (s *soak) leaseExpiries() map[recordKey]time.Time {
	conn, err := pgx.Connect(s.t.Context(), s.database)
	s.Must(err)
	defer conn.Close(s.t.Context())
	rows, err := conn.Query(s.t.Context(), "SELECT tenant, key_id, expires_at FROM leases")
	s.Must(err)
	leases := map[recordKey]time.Time{}
	var r recordKey
	var expires int64
	_, err = pgx.ForEachRow(rows, []any{&r.tenant, &r.keyID, &expires}, func() error {
		leases[r] = time.UnixMilli(expires)
		return nil
	})
	s.Must(err)
	return leases
}

// releases has each allowed request to a tenant's own caller, with and without its id.
func (s *soak) releases() map[recordKey]bool {
	released := map[recordKey]bool{}
	for i := range s.replicas {
		log, err := os.ReadFile(s.Path(fmt.Sprintf("audit-%d.log", i)))
		s.Must(err)
		for text := range strings.Lines(string(log)) {
			var e audit.Entry
			if json.Unmarshal([]byte(text), &e) != nil || e.Verdict != audit.Allow || e.Caller != Subject(e.Tenant) { // A kill can tear a line that released nothing.
				continue
			}
			released[recordKey{e.Tenant, e.AccessKeyID, e.RequestID}] = true
			if e.AccessKeyID != "" {
				released[recordKey{tenant: e.Tenant, keyID: e.AccessKeyID}] = true
			}
		}
	}
	return released
}
