package broker_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	machine   = "192.0.2.1"
	hangUp    = 0
	otherData = bootData + "# another\n"
)

func onEachCloud(t *testing.T, test func(t *testing.T, r *launchRig, cloud string)) {
	t.Helper()
	for cloud := range launchClouds {
		t.Run(cloud, func(t *testing.T) {
			withLaunches(t, "", func(t *testing.T, r *launchRig) { test(t, r, cloud) })
		})
	}
}

func TestRetriesOfALaunchHaveOneStub(t *testing.T) {
	onEachCloud(t, func(t *testing.T, r *launchRig, cloud string) {
		r.StartOn(r.Net.Listen("other.broker.test:8443"))
		replicas := []string{"passthrough:///other.broker.test:8443", Target}
		ticket := r.launch(cloud, http.StatusBadRequest)
		r.wantStaged(0)
		r.fetch(machine, ticket, fault.TicketExpired)
		Contains(t, r.lastLine("Release").Detail, "made no instance")

		// The last refusal must take nothing from the machine that an earlier attempt may have made.
		for i, status := range []int{http.StatusBadGateway, hangUp, http.StatusConflict, http.StatusOK} {
			r.at = replicas[i%2]
			if r.launch(cloud, status) != ticket {
				t.Errorf("the attempt that got %d had another stub", status)
			}
			r.wantStaged(1)
		}
		r.fetch(machine, ticket, "")
		r.wantLaunches("staged", 1)
		r.wantLaunches("retried", 2)
	})
}

func TestALaunchAfterASuccess(t *testing.T) {
	onEachCloud(t, func(t *testing.T, r *launchRig, cloud string) {
		first, second := r.launch(cloud, http.StatusOK), r.launch(cloud, http.StatusOK)
		makesAnother := cloud == "openstack" || cloud == "digitalocean"
		if (first != second) != makesAnother {
			t.Errorf("the tickets are %s and %s", first, second)
		}
		r.fetch(machine, first, "")
		if makesAnother {
			r.fetch("192.0.2.2", second, "")
		}
	})
}

func TestATokenKeepsItsStubAfterTheMachineHasBooted(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		ticket := r.launch("aws", hangUp)
		r.fetch(machine, ticket, "")
		time.Sleep(time.Hour)
		if r.launch("aws", http.StatusOK) != ticket {
			t.Error("EC2 would refuse the token with other parameters")
		}
		r.wantStaged(0)
	})
}

func TestAStubWithLittleTimeLeftIsNotReused(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		first := r.launch("hetzner", http.StatusBadGateway)
		time.Sleep(14 * time.Minute)
		early := r.launch("hetzner", http.StatusBadGateway)
		time.Sleep(2 * time.Minute)
		late := r.launch("hetzner", http.StatusOK)
		if early != first || late == first {
			t.Errorf("the tickets are %s, %s and %s", first, early, late)
		}
		time.Sleep(29 * time.Minute)
		r.fetch(machine, late, "")
	})
}

func TestAttemptsAtOnce(t *testing.T) {
	const attempts = 6
	for cloud, stubs := range map[string]int{"aws": 1, "hetzner": 1, "openstack": attempts} {
		withLaunches(t, "", func(t *testing.T, r *launchRig) {
			c, statuses := launchClouds[cloud], make(chan int)
			r.answerWith(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-statuses) })
			r.StartOn(r.Net.Listen("other.broker.test:8443"))
			relays := []http.RoundTripper{r.relayTo(cloud)}
			r.at = "passthrough:///other.broker.test:8443"
			relays = append(relays, r.relayTo(cloud))
			var all sync.WaitGroup
			for i := range attempts {
				all.Go(func() {
					if err := r.send(relays[i%2], c.call+" "+c.with(bootData)); err != nil {
						t.Error(err)
					}
				})
			}
			time.Sleep(10 * time.Second)
			tickets := map[string]bool{}
			for _, body := range r.received() {
				tickets[ticketIn(body)] = true
			}
			if len(tickets) != stubs || tickets[""] {
				t.Errorf("%s got the tickets %v, want %d", cloud, tickets, stubs)
			}
			for range attempts - 1 {
				statuses <- http.StatusConflict
			}
			time.Sleep(10 * time.Second) // The replicas take turns at the database.
			r.wantStaged(1)              // The last one may yet succeed.
			statuses <- http.StatusConflict
			all.Wait()
			r.wantStaged(0)
		})
	}
}

func TestDeletionReleasesOnlyItsOwnInstance(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		tickets := map[string]string{}
		for _, r.tenant = range []string{"globex", "acme"} {
			for cloud := range launchClouds {
				tickets[cloud] = r.launch(cloud, http.StatusOK)
			}
		}
		left := 2 * len(launchClouds)
		for cloud, c := range launchClouds {
			r.call(cloud, c.deletion, http.StatusForbidden, "")
			r.wantStaged(left)
			r.call(cloud, c.deletion, http.StatusOK, "")
			left--
			r.wantStaged(left)
			if line := r.lastLine("Release"); line.Instance != "7" || line.Credential != "acme-"+cloud || line.StagedID == "" {
				t.Errorf("got %+v", line)
			}
			r.fetch(machine, tickets[cloud], fault.TicketExpired)
		}
		if r.launch("hetzner", http.StatusOK) == tickets["hetzner"] {
			t.Error("a new machine of the same name got the dead stub")
		}
	})
}

func TestGooglesFailedOperationReleasesTheData(t *testing.T) {
	withLaunches(t, "", func(_ *testing.T, r *launchRig) {
		const poll, operation = "GET " + googleZone + "/operations/o", `{"operationType": "insert", "targetId": "7"`
		first := r.launch("gcp", http.StatusOK)
		r.call("gcp", poll, http.StatusOK, operation+"}")
		r.wantStaged(1)
		r.call("gcp", poll, http.StatusOK, operation+`, "error": {"errors": [{"code": "QUOTA_EXCEEDED"}]}}`)
		r.wantStaged(0)
		r.fetch(machine, first, fault.TicketExpired)
		r.fetch(machine, r.launch("gcp", http.StatusOK), "")
	})
}

func TestAuditLeadsFromAnInstanceToItsFetch(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		r.fetch(machine, r.launch("hetzner", http.StatusCreated), "")
		reply := r.lastLine("RelayReply")
		if reply.Instance != "7" || reply.StagedID == "" {
			t.Fatalf("got %+v", reply)
		}
		for _, action := range []string{"Stage", "Relay", "FetchBootData"} {
			line := r.lastLine(action)
			if line.StagedID != reply.StagedID || line.Machine != "w" || line.Tenant != "acme" || line.Caller != Subject("acme") {
				t.Errorf("%s is %+v", action, line)
			}
		}
		if r.lastLine("Stage").RequestID != reply.RequestID || r.lastLine("FetchBootData").Instance != "7" {
			t.Error(r.Audit.String())
		}
	})
}

func TestALongReplyArrivesWhole(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		c, long := launchClouds["hetzner"], `{"server":{"id":7,"a":[`+strings.Repeat(`"xxxxxx",`, 20<<10)+`0]}}`
		r.replyWith(http.StatusCreated, long)
		reply, err := (&http.Client{Transport: r.relayTo("hetzner")}).
			Post(knownHost+"/v1/servers", "application/json", strings.NewReader(c.with(bootData)))
		r.Must(err)
		defer reply.Body.Close()
		got, err := io.ReadAll(reply.Body)
		if err != nil || string(got) != long || r.lastLine("RelayReply").Instance != "7" {
			t.Errorf("got %d bytes, and %+v: %v", len(got), r.lastLine("RelayReply"), err)
		}
	})
}

const onlyS3 = "storage: [ClusterObjectStore], s3: {credential: acme-aws, region: eu-central-1, bucket: boot, endpoint: '" + launchS3 + "'}"

func TestWhatCannotBeStaged(t *testing.T) {
	for _, c := range []struct {
		why, spec, data string
		prepare         func(*launchRig)
	}{
		{why: "several instances", data: `"names": ["a", "b"]`},
		{why: "neither Ignition's JSON nor cloud-init's", data: "join data-marker"},
		{why: "YAML", data: "#cloud-config\n*data-marker: [\n"},
		{why: "has none that protects the data", spec: "storage: [UnencryptedUserData], "},
		{why: "that this machine can read", spec: strings.Replace(onlyS3, "bucket:", "instanceProfile: true, bucket:", 1) + ", "},
		{why: "that this machine can read", spec: "storage: [SSMParameterStore], ssm: {credential: acme-aws, region: eu-central-1, endpoint: '" + launchS3 + "'}, "},
		{why: "no boot endpoint", prepare: func(r *launchRig) { r.ServerOptions.Boot.URL = "" }},
		{why: "--placeholder-key-file", prepare: func(r *launchRig) { r.BrokerOptions.PlaceholderKeyFile = "" }},
		{why: "tenant globex has no AWS Credential named acme-aws", spec: onlyS3 + ", ", prepare: func(r *launchRig) { r.tenant = "globex" }},
	} {
		for _, choice := range []string{"Refuse", "PassThrough"} {
			synctest.Test(t, func(t *testing.T) {
				r, cloud := newLaunchRig(t, c.spec+"ifCannotStage: "+choice), launchClouds["digitalocean"]
				if c.prepare != nil {
					c.prepare(r)
				}
				r.Start()
				body := cloud.with(bootData)
				if strings.HasPrefix(c.data, `"`) {
					body = strings.Replace(body, `"name": "w"`, c.data, 1)
				} else if c.data != "" {
					body = cloud.with(c.data)
				}
				r.replyWith(http.StatusAccepted, cloud.reply)
				err := r.send(r.relayTo("digitalocean"), cloud.call+" "+body)
				r.wantStaged(0)
				if choice == "Refuse" {
					Contains(t, fmt.Sprint(err), string(fault.RequestNotAllowed), c.why, `spec.ifCannotStage of Bootstrap "fleet"`)
					r.wantLaunches("refused", 1)
					r.wantNothingSent()
					return
				}
				if got := r.received(); err != nil || len(got) != 1 || got[0] != body {
					t.Errorf("%s: the cloud got %q: %v", c.why, got, err)
				}
				line := r.lastLine("Stage")
				Contains(t, line.Storage+" "+line.Detail, "UnencryptedUserData the user data was passed through", c.why)
				r.wantLaunches("passed_through", 1)
			})
		}
	}
}

func (r *launchRig) wantNothingSent() {
	r.t.Helper()
	if got := r.received(); len(got) > 0 {
		r.t.Errorf("the cloud got %.200q", got)
	}
}

func TestEmptyDataAndStubsPass(t *testing.T) {
	const stub = "#include-once\nhttps://elsewhere.test/a\n"
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, stub) // A buffer cannot fail.
	_ = packer.Close()
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		for i, data := range []string{"", "\n", stub, packed.String()} {
			r.Must(r.try("openstack", data, http.StatusAccepted))
			if got := r.received()[i]; got != launchClouds["openstack"].with(data) {
				t.Errorf("%q became %s", data, got)
			}
		}
		r.wantStaged(0)
	})
}

func TestAMissingBootstrapRefusesOnlyLaunches(t *testing.T) {
	withLaunches(t, "ifCannotStage: PassThrough", func(t *testing.T, r *launchRig) {
		r.configure("")
		Contains(t, fmt.Sprint(r.try("hetzner", bootData, http.StatusOK)), `names "fleet", and no such Bootstrap is in force`)
		r.wantNothingSent()
		r.Must(r.try("hetzner", "", http.StatusOK))
	})
}

func TestEachTenantOfASharedBootstrapHasItsOwnQuota(t *testing.T) {
	withLaunches(t, "maxStaged: 1", func(t *testing.T, r *launchRig) {
		r.launch("hetzner", http.StatusBadGateway)
		Contains(t, fmt.Sprint(r.try("hetzner", otherData, http.StatusOK)), "limit of 1 staged machines", "spec.ifCannotStage")
		r.launch("hetzner", http.StatusOK) // A retry needs no room.
		r.tenant = "globex"
		r.launch("hetzner", http.StatusOK)
	})
}

func TestALaunchInS3(t *testing.T) {
	withLaunches(t, onlyS3, func(t *testing.T, r *launchRig) {
		s3 := &bucket{objects: map[string]bool{}}
		r.Serve(strings.TrimPrefix(launchS3, "http://"), s3)
		for _, c := range [][2]int{{http.StatusBadRequest, 0}, {http.StatusBadGateway, 1}, {http.StatusOK, 1}} {
			r.Must(r.try("hetzner", bootData, c[0]))
			time.Sleep(3 * time.Minute) // The sweeper must not take what a retry has brought back.
			if got := r.received(); s3.set(false) != c[1] || got[len(got)-1] != got[0] {
				t.Errorf("after %d there are %d objects, and the cloud got %q", c[0], s3.set(false), got)
			}
		}
		Contains(t, r.received()[0], `#include-once\n`+launchS3+"/boot/credbroker/acme/")
		r.call("hetzner", launchClouds["hetzner"].deletion, http.StatusOK, "")
		if s3.set(false) != 0 {
			t.Error("the object outlives its machine")
		}
	})
}

func TestASuspensionDuringStagingStopsTheLaunch(t *testing.T) {
	withLaunches(t, onlyS3+", ifCannotStage: PassThrough", func(t *testing.T, r *launchRig) {
		s3, operator := &bucket{objects: map[string]bool{}}, r.As(Operator)
		r.Serve(strings.TrimPrefix(launchS3, "http://"), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPut {
				if _, err := operator.Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}}); err != nil {
					t.Error(err)
				}
			}
			s3.ServeHTTP(w, req)
		}))
		if err := r.try("hetzner", bootData, http.StatusOK); reasonOf(err) != fault.Suspended || s3.set(false) != 0 {
			t.Errorf("got %v, and %d objects", err, s3.set(false))
		}
		r.wantNothingSent()
		r.wantStaged(0)
	})
}

func TestNoLaunchWithoutItsAuditLines(t *testing.T) {
	for _, data := range []string{bootData, "this would be passed through"} {
		withLaunches(t, "ifCannotStage: PassThrough", func(t *testing.T, r *launchRig) {
			r.Audit.Before(func() error { return errors.New("disk full") })
			if err := r.try("hetzner", data, http.StatusOK); reasonOf(err) != fault.AuditUnavailable {
				t.Errorf("got %v", err)
			}
			r.wantNothingSent()
			r.wantStaged(0)
		})
	}
}

func TestALaunchThatNeverLeftIsRemoved(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		r.Must(r.Net.Listen("api.cloud.test:443").Close())
		if err := r.try("hetzner", bootData, http.StatusOK); reasonOf(err) != fault.UpstreamUnavailable {
			t.Errorf("got %v", err)
		}
		synctest.Wait()
		r.wantStaged(0)
		Contains(t, r.lastLine("Release").Detail, "made no instance")
	})
}

func TestTheSizeOfALaunch(t *testing.T) {
	withLaunches(t, "ifCannotStage: PassThrough", func(t *testing.T, r *launchRig) {
		Contains(t, fmt.Sprint(r.try("gcp", bootData+"#"+strings.Repeat("x", 1<<20), http.StatusOK)), "over the limit of 1048576 bytes")
		r.wantNothingSent()
		r.Must(r.try("gcp", bootData+"#"+strings.Repeat("x", 256<<10), http.StatusOK))
		r.fetch(machine, ticketIn(r.received()[0]), "")
	})
}

func TestOnlyUnfetchedDataRaisesTheAlert(t *testing.T) {
	withLaunches(t, "", func(t *testing.T, r *launchRig) {
		r.fetch(machine, r.launch("aws", http.StatusOK), "")
		r.launch("openstack", http.StatusBadRequest)
		r.launch("azure", http.StatusOK)
		r.call("azure", launchClouds["azure"].deletion, http.StatusAccepted, "")
		time.Sleep(time.Hour)
		Contains(t, r.Metrics(), "credbroker_boot_data_unfetched_total 0\n")

		r.launch("hetzner", http.StatusOK)
		time.Sleep(26 * time.Hour)
		Contains(t, r.Metrics(), "credbroker_boot_data_unfetched_total 1\n")
		line := r.lastLine("SweepBootData")
		Contains(t, line.Machine+" "+line.Instance+" "+line.Detail, "w 7 the data expired, and no machine had fetched it")

		// machine-controller's own manifest replaces a machine that has not joined after this time.
		r.launch("azure", http.StatusOK)
		time.Sleep(25 * time.Minute)
		r.call("azure", launchClouds["azure"].deletion, http.StatusAccepted, "")
		Contains(t, r.Metrics(), "credbroker_boot_data_unfetched_total 2\n")
		Contains(t, r.lastLine("Release").Detail, "had not fetched the data")
	})
}

func TestChecksOfSpecBootstrap(t *testing.T) {
	const missing = "names no Bootstrap, so launches with user data are refused; add one named fleet"
	named, fleet := Credential("acme")+"  bootstrap: fleet\n", resourceText("Bootstrap", "fleet", "{}")
	template := func(name string, oldNew ...string) string {
		return fleetTemplate(oldNew...) + "    bootstrap: " + name + "\n"
	}
	for documents, want := range map[string]string{
		named:                     "spec.bootstrap: " + missing,
		template("fleet"):         "spec.credential.bootstrap: " + missing,
		named + fleet:             "",
		template("fleet") + fleet: "",
		template("$(name)"):       "",
	} {
		found := report(t, documents)
		if got := fmt.Sprint(found.Warnings()); found.Err() != nil || !strings.Contains(got, want) || want == "" && strings.Contains(got, "Bootstrap") {
			t.Errorf("%s\ngot %s and %v, want %q", documents, got, found.Err(), want)
		}
	}
	const unknownAPI = "callers: [{issuer: platform, subject: a}], endpoints: [" + API + "], http: {auth: bearer}, bootstrap: fleet"
	for _, documents := range []string{
		resourceText("Credential", "a", "{from: {envRef: {name: MACHINE_A}}, "+unknownAPI+"}"),
		resourceText("CredentialTemplate", "a", "{forEachSecret: {namespace: roots}, credential: {"+unknownAPI+"}}"),
	} {
		Contains(t, check(t, documents+fleet).Error(), "bootstrap: needs aws, openstack")
	}
}
