//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/pgtest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestKilledWhileMinting(t *testing.T) {
	t.Run("SQLite", func(t *testing.T) { killWhileMinting(t, "CREDBROKER_DATA_DIR=data") })
	t.Run("PostgreSQL", func(t *testing.T) { killWhileMinting(t, "CREDBROKER_DATABASE_URL="+pgtest.Start(t).NewDatabase()) })
}

func killWhileMinting(t *testing.T, database string) {
	w := newWorld(t)
	sts := httptest.NewServer(w.STS) // moto is too slow to keep the broker busy.
	defer sts.Close()
	w.STS.AddKey(Root("acme"))
	w.STS.AddRole(Role("acme"), fakests.Role{})
	w.Configure(Credential("acme", STSURL, sts.URL, "machine-controller", "*"))
	w.env = append(w.env, database, "CREDBROKER_TENANT_RATE=0",
		"MACHINE_ACME_ACCESS_KEY_ID="+Root("acme").ID, "MACHINE_ACME_SECRET_ACCESS_KEY="+Root("acme").Secret)

	var received sync.Map
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // It must be repeatable.
	for round := range 50 {
		broker, addr := w.serve()
		conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(w.TLS())))
		w.Must(err)
		var workers sync.WaitGroup
		minting := make(chan struct{})
		started := sync.OnceFunc(func() { close(minting) })
		for worker := range 8 {
			workers.Go(func() {
				defer started()
				for i := 0; ; i++ { // Each new subject is a mint.
					token := w.Issuer.Token(fmt.Sprintf("system:serviceaccount:cluster-acme:%d-%d-%d", round, worker, i), time.Hour)
					reply, err := pb.NewCredentialServiceClient(conn).Issue(t.Context(),
						&pb.IssueRequest{Ref: Ref("acme"), Endpoint: Endpoint}, grpc.PerRPCCredentials(Header("Bearer "+token)))
					if err != nil {
						return
					}
					received.Store(reply.GetCredential().GetAws().GetAccessKeyId(), true)
					started()
				}
			})
		}
		<-minting
		time.Sleep(time.Duration(random.Int64N(int64(100 * time.Millisecond))))
		_ = broker.stop(syscall.SIGKILL)
		workers.Wait()
		w.Must(conn.Close())
	}

	w.serve()
	var listed struct {
		Leases []struct{ AccessKeyID string }
	}
	w.Must(json.Unmarshal([]byte(w.run(w.as(Operator), "credctl", "leases", "--limit", "0", "-o", "json")), &listed))
	leased, audited := map[any]bool{}, map[any]bool{}
	for _, l := range listed.Leases {
		leased[l.AccessKeyID] = true
	}
	for text := range strings.Lines(w.auditLog()) {
		var line audit.Entry
		if json.Unmarshal([]byte(text), &line) == nil && line.Verdict == audit.Allow { // A kill can tear a line that released nothing.
			audited[line.AccessKeyID] = true
		}
	}
	n := 0
	for key := range received.Range {
		if n++; !leased[key] || !audited[key] {
			t.Errorf("%s: leased %v, audited %v", key, leased[key], audited[key])
		}
	}
	if t.Logf("%d credentials received, %d leases, %d mints", n, len(leased), len(w.STS.Calls())); n < 200 {
		t.Error("that was no load")
	}
}
