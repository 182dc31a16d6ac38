//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/pgtest"
)

// client is a Go client of one replica.
func (w *world) client(addr, subject string) *client.Client {
	c, err := client.New(client.Config{Addr: addr, CAFile: w.Path("ca.crt"), TokenFile: strings.TrimPrefix(w.as(subject), "CREDBROKER_TOKEN_FILE=")})
	w.Must(err)
	w.t.Cleanup(func() { _ = c.Close() })
	return c
}

// verdict returns the reason of a replica's first answer to Issue, or "" for a credential.
func (w *world) verdict(addr, tenant string) fault.Reason {
	c := w.client(addr, Subject(tenant))
	defer c.Close()
	for _, err := range c.Watch(w.t.Context(), tenant, Endpoint) {
		if failure, ok := errors.AsType[*client.Error](err); ok {
			return fault.Reason(cmp.Or(failure.Reason, failure.Code.String()))
		}
		break
	}
	return ""
}

func (w *world) status(url string) int {
	resp, err := http.Get(url)
	w.Must(err)
	w.Must(resp.Body.Close())
	return resp.StatusCode
}

func TestThreeReplicasOnPostgreSQL(t *testing.T) {
	w, postgres := newWorld(t), pgtest.Start(t)
	m := w.startMoto("acme", "globex", "initech")
	m.checkSignatures()
	w.env = append(w.env, "CREDBROKER_DATABASE_URL="+postgres.NewDatabase(), "CREDBROKER_DATABASE_GRACE=6s")
	addrs, replicas, logs := []string{w.freeAddr(), w.freeAddr(), w.freeAddr()}, make([]*process, 3), []*Sink{}
	start := func(i int) {
		replicas[i] = w.launch(w.brokerCommand(addrs[i]))
		logs = append(logs, replicas[i].out)
	}
	everywhere := func(tenant string, want fault.Reason) {
		t.Helper()
		for _, addr := range addrs {
			w.eventually(tenant+" to get "+string(want)+" at "+addr, func() bool { return w.verdict(addr, tenant) == want })
		}
	}
	for i := range replicas { // They migrate the empty database together.
		start(i)
	}
	everywhere("globex", "")
	w.env = append(w.env, "CREDBROKER_ADDR="+strings.Join(addrs, ","))
	controllers, finish := m.load()

	t.Log("a rolling restart, and then kill -9 of each in turn")
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for i := range replicas {
			if err := replicas[i].stop(signal); err != nil && signal == syscall.SIGTERM {
				t.Error(err)
			}
			w.run(w.as(Subject("globex")), "credctl", "get", "globex", "--endpoint", Endpoint)
			start(i)
			w.await(replicas[i], "msg=serving")
		}
	}

	t.Log("PostgreSQL goes away, and comes back")
	everywhere("globex", "")
	readyz := "http://" + w.await(replicas[0], `metrics=(\S+)`) + "/readyz"
	postgres.Stop()
	w.await(replicas[0], "the database is unavailable")
	if cached, cold := w.verdict(addrs[0], "globex"), w.verdict(addrs[0], "initech"); cached != "" || cold != fault.StoreUnavailable || w.status(readyz) != http.StatusOK {
		t.Errorf("within the grace, a cached session gets %q and a new one %q", cached, cold)
	}
	everywhere("globex", fault.StoreUnavailable)
	if w.status(readyz) == http.StatusOK {
		t.Error("still ready after the grace")
	}
	postgres.Restart()
	everywhere("initech", "")

	t.Log("a revoke reaches the agents")
	seen := func(p *process) int { return strings.Count(p.out.String(), "called EC2") }
	before := []int{seen(controllers[0]), seen(controllers[1]), seen(controllers[2])}
	Contains(t, w.run(w.as(Operator), "credctl", "revoke", "--tenant", "acme"), "NOT ended at AWS, and valid until", "aws iam put-role-policy --role-name acme")
	for i, p := range controllers {
		w.eventually("a new session", func() bool { return seen(p) > before[i] })
	}
	finish()

	t.Log("a suspend at one replica holds at all, and across a restart")
	w.run(w.as(Operator), "credctl", "suspend", "--tenant", "globex", "--addr", addrs[0])
	time.Sleep(2 * time.Second) // This is the promise, not a wait for good measure.
	_ = replicas[0].stop(syscall.SIGKILL)
	for _, addr := range addrs[1:] {
		if got := w.verdict(addr, "globex"); got != fault.Suspended {
			t.Errorf("%s says %q", addr, got)
		}
	}
	start(0)
	everywhere("globex", fault.Suspended)
	w.run(w.as(Operator), "credctl", "resume", "--tenant", "globex", "--addr", addrs[2])
	everywhere("globex", "")

	for _, log := range logs {
		if strings.Contains(log.String()+w.auditLog(), pgtest.Password) {
			t.Error("the database's password is in a log")
		}
	}
}

func TestDenyPolicyAtMoto(t *testing.T) {
	w := newWorld(t)
	m := w.startMoto("acme", "globex")
	m.iam("CreateRole", "RoleName", "revoker", "AssumeRolePolicyDocument", strings.Replace(allow("sts:AssumeRole"), `"Resource": "*"`,
		`"Principal": {"AWS": "arn:aws:iam::`+motoAccount+`:user/credbroker"}`, 1))
	m.iam("PutRolePolicy", "RoleName", "revoker", "PolicyName", "own", "PolicyDocument", allow("iam:*RolePolicy"))
	m.iam("PutUserPolicy", "UserName", "credbroker", "PolicyName", "for-the-test", "PolicyDocument", allow("iam:GetRolePolicy"))
	m.checkSignatures()
	w.Configure(m.credential("acme") + "    revokerRoleARN: " + motoRole("revoker") + "\n" +
		strings.NewReplacer(motoRole("globex"), motoRole("acme"), "id-of-globex", "id-of-acme").Replace(m.credential("globex")))
	_, addr := w.serve()

	// moto keeps no issue time, so the request's own times stand for it. A mint that
	// follows a revoke may wait before it calls STS.
	mint := func(tenant string) (userID string, start, end time.Time) {
		start = time.Now()
		got, err := w.client(addr, Subject(tenant)).Issue(t.Context(), tenant, Endpoint)
		w.Must(err)
		return got.AWS.AssumedRoleID, start, time.Now()
	}
	foreign, foreignAt, _ := mint("globex")
	revoked, revokedAt, _ := mint("acme")
	Contains(t, w.run(w.as(Operator), "credctl", "revoke", "--tenant", "acme"), "1 session denied at AWS")
	later, _, laterAt := mint("acme")

	name := regexp.MustCompile(`credbroker-revoked-\w+`).FindString(w.auditLog())
	policy, err := url.QueryUnescape(html.UnescapeString(element(m.iam("GetRolePolicy", "RoleName", "acme", "PolicyName", name), "PolicyDocument")))
	w.Must(err)
	if later != revoked || Evaluate(t, policy, BySession(revoked, revokedAt)) != "Deny" ||
		Evaluate(t, policy, BySession(foreign, foreignAt)) != "" || Evaluate(t, policy, BySession(later, laterAt)) != "" {
		t.Errorf("%s at %v, %s at %v and %s at %v, under %s", revoked, revokedAt, foreign, foreignAt, later, laterAt, policy)
	}
}
