package broker_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
)

const fleetCaller = "system:serviceaccount:platform:manager"

// reviewedFleet yields a Credential and an Issuer for each Secret in the namespace roots.
var reviewedFleet = resourceText("Issuer", "cluster", "{kubernetes: {}}") + resourceText("CredentialTemplate", "fleet", `{
  forEachSecret: {namespace: roots},
  issuer: {jwt: {issuer: "https://$(name).test", audience: credbroker, jwksURL: "https://$(name).test/keys"}},
  credential: {
    callers: [
      {issuer: cluster, subject: "`+Subject("$(name)")+`"}, {issuer: cluster, subject: "`+fleetCaller+`"},
      {issuer: "$(name)", subject: csi, profile: csi}],
    endpoints: ["`+Endpoint+`"],
    aws: {roleARN: "`+Role("$(name)")+`", stsEndpoint: "`+STSURL+`", passRoles: []}}}`)

// listCounter counts the lists that a stream of WatchHosts makes, and those that it sends.
type listCounter struct{ made, sent chan struct{} }

func (c listCounter) Reserve(_ context.Context, bytes int64) error {
	if bytes > 0 {
		c.made <- struct{}{}
	}
	return nil
}

func (c listCounter) Send(*broker.HostList) error {
	c.sent <- struct{}{}
	return nil
}

func logIn(r *Rig, token string) *broker.Call {
	r.TB.Helper()
	call := broker.NewCall("Test", "")
	r.Must(r.Broker.Login(r.TB.Context(), call, authz.Proof{Token: secret.New(token)}))
	return call
}

func countLists(r *Rig, token string) listCounter {
	call, counter := logIn(r, token), listCounter{make(chan struct{}, 100), make(chan struct{}, 100)}
	go func() { _ = r.Broker.WatchHosts(r.TB.Context(), call, counter) }() // It ends with the test.
	synctest.Wait()
	return counter
}

// withFleet has the tenants acme and hooli. setRoot makes or rotates a tenant's Secret, and lets the broker load it.
func withFleet(t *testing.T, test func(t *testing.T, r *Rig, c *fakekube.Cluster, setRoot func(tenant, key string))) {
	t.Helper()
	withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		setRoot := func(tenant, key string) {
			r.STS.AddKey(Root(key))
			c.ApplySecret("roots", tenant, SecretType, "accessKeyId", Root(key).ID, "secretAccessKey", Root(key).Secret)
			time.Sleep(time.Second)
		}
		r.Configure(reviewedFleet)
		setRoot("acme", "acme")
		setRoot("hooli", "hooli")
		r.Start()
		settleCluster()
		test(t, r, c, setRoot)
	})
}

func TestATenantsChangesTouchNoOtherTenant(t *testing.T) {
	withFleet(t, func(t *testing.T, r *Rig, c *fakekube.Cluster, setRoot func(tenant, key string)) {
		token := c.Token(Subject("acme"), nil)
		acme, manager := r.WithToken(token), r.WithToken(c.Token(fleetCaller, nil))
		session := watch(t, acme, "acme").next("", 0).GetAws().GetAccessKeyId()
		watch(t, manager, "acme").next("", 0)
		hosts := countLists(r, token)
		comeRotateAndGo := func() {
			for _, key := range []string{"globex", "rotated"} {
				setRoot("globex", key)
				Contains(t, r.Metrics(), "credbroker_credentials 3")
			}
			c.Delete("Secret", "roots", "globex")
			time.Sleep(time.Second)
			Contains(t, r.Metrics(), "credbroker_credentials 2")
		}
		reviews, mints := c.Calls("create", "tokenreviews"), len(r.STS.Calls())

		comeRotateAndGo()
		if acme.KeyID("acme") != session || c.Calls("create", "tokenreviews") != reviews {
			t.Error("acme has lost its session or its login")
		}
		time.Sleep(5 * time.Second) // The logins have lapsed, so a stream that wakes now asks for a review.
		comeRotateAndGo()
		if n := c.Calls("create", "tokenreviews") - reviews; n > 0 || len(r.STS.Calls()) > mints || len(hosts.made) > 1 {
			t.Errorf("%d reviews, %d mints and %d lists of hosts", n, len(r.STS.Calls())-mints, len(hosts.made)-1)
		}
	})
}

// duringMint has the next call to STS wait for a change, which takes under the 5 seconds that a try may.
func duringMint(r *Rig, change func()) {
	var begun atomic.Bool
	r.STS.Set(fakests.Faults{Before: func(http.ResponseWriter, *http.Request, fakests.Call) bool {
		if wasBegun := begun.Swap(true); !wasBegun {
			change()
		}
		return false
	}})
}

func TestAnArrivalDuringAMintCausesNoLoginAndNoMint(t *testing.T) {
	withFleet(t, func(t *testing.T, r *Rig, c *fakekube.Cluster, setRoot func(tenant, key string)) {
		token := c.Token(Subject("acme"), nil)
		logIn(r, token)
		time.Sleep(4500 * time.Millisecond) // The login lapses during the mint.
		duringMint(r, func() { setRoot("globex", "globex") })
		reviews, mints := c.Calls("create", "tokenreviews"), len(r.STS.Calls())
		r.WithToken(token).Get("acme")
		Contains(t, r.Metrics(), "credbroker_credentials 3")
		reviews, mints = c.Calls("create", "tokenreviews")-reviews, len(r.STS.Calls())-mints
		if cache := r.LastAudit().Cache; reviews != 0 || mints != 1 || cache != "miss" {
			t.Errorf("%d reviews and %d mints, recorded as a %s; want only the caller's own mint", reviews, mints, cache)
		}
	})
}

func TestACallersOwnChangeDuringAMintIsHeeded(t *testing.T) {
	for change, want := range map[string]fault.Reason{
		resourceText("Issuer", "cluster", "{kubernetes: {audience: another}}"): fault.Unauthenticated,
		Credential("acme", "machine-controller", "another"):                    fault.NotAllowed,
	} {
		withCluster(t, func(_ *testing.T, r *Rig, c *fakekube.Cluster) {
			c.Apply(resourceText("Issuer", "cluster", "{kubernetes: {}}") + Credential("acme", "issuer: platform", "issuer: cluster"))
			r.Start()
			settleCluster()
			duringMint(r, func() {
				c.Apply(change)
				time.Sleep(time.Second)
			})
			r.WithToken(c.Token(Subject("acme"), nil)).Refused("acme", want)
		})
	}
}

func TestAFailedPollOfTheDatabaseWakesNoStream(t *testing.T) {
	withFleet(t, func(t *testing.T, r *Rig, c *fakekube.Cluster, _ func(tenant, key string)) {
		watch(t, r.WithToken(c.Token(Subject("acme"), nil)), "acme").next("", 0)
		reviews := c.Calls("create", "tokenreviews")
		alter(r, `ALTER TABLE control RENAME TO away`)
		time.Sleep(6 * time.Second) // The login lapses.
		Contains(t, r.Metrics(), "credbroker_store_reachable 0")
		alter(r, `ALTER TABLE away RENAME TO control`)
		time.Sleep(2 * time.Second)
		Contains(t, r.Metrics(), "credbroker_store_reachable 1")
		if n := c.Calls("create", "tokenreviews") - reviews; n > 0 {
			t.Errorf("the database's return caused %d reviews", n)
		}
	})
}

func TestATenantsRemovalEndsItsStreams(t *testing.T) {
	withFleet(t, func(t *testing.T, r *Rig, c *fakekube.Cluster, _ func(tenant, key string)) {
		token := c.Token(Subject("acme"), nil)
		byName, byRole := watch(t, r.WithToken(token), "acme"), watch(t, r.WithToken(c.Token(fleetCaller, nil)), Role("acme"))
		byName.next("", 0)
		byRole.next("", 0)
		hosts := countLists(r, token)
		c.Apply(Credential("acme", "machine-controller", "another")) // It takes the name, and the root stays as it is.
		byName.next(fault.NotAllowed, time.Second)
		byRole.next(fault.NotAllowed, 0)
		synctest.Wait()
		if len(hosts.sent) != 2 {
			t.Errorf("%d lists of hosts were sent, want one before and one after", len(hosts.sent))
		}
	})
}

func TestAFleetsHostsAreListedAnewOnlyWhenTheyMayHaveChanged(t *testing.T) {
	withFleet(t, func(t *testing.T, r *Rig, c *fakekube.Cluster, setRoot func(tenant, key string)) {
		hosts := countLists(r, c.Token(fleetCaller, nil))
		setRoot("globex", "globex")
		c.Delete("Secret", "roots", "hooli")
		time.Sleep(time.Minute)
		if len(hosts.made) != 1 {
			t.Errorf("%d lists were made while the hosts stayed the same", len(hosts.made))
		}
		c.Apply(Credential("other", "issuer: platform", "issuer: cluster", Subject("other"), fleetCaller, "ec2.", "ssm."))
		time.Sleep(time.Second)
		if len(hosts.sent) != 2 {
			t.Errorf("%d lists were sent, want a second one with the new host", len(hosts.sent))
		}
	})
}

func TestARememberedLoginFollowsTheDocuments(t *testing.T) {
	withPods(t, "podBound: true", func(t *testing.T, r *Rig, c *fakekube.Cluster) {
		token := podToken(c, "chosen", false)
		if !logIn(r, token).Caller().Listed() {
			t.Error("the caller is not listed")
		}
		c.Delete("Credential", fakekube.Namespace, "acme")
		time.Sleep(time.Second)
		if logIn(r, token).Caller().Listed() || c.Calls("create", "tokenreviews") != 1 {
			t.Error("the caller is still listed, or was reviewed again")
		}

		// The remembered login knows nothing of the node.
		c.Apply(Credential("acme", "issuer: platform", "issuer: cluster, nodeLabel: "+poolLabel+"=controllers"))
		time.Sleep(time.Second)
		r.WithToken(token).Get("acme")

		stream := watch(t, r.WithToken(token), "acme")
		stream.next("", 0)
		c.Apply(resourceText("Issuer", "cluster", "{kubernetes: {audience: another}}"))
		stream.next(fault.Unauthenticated, time.Second)
	})
}
