package broker_test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	bootData   = "#cloud-config\nruncmd: [join data-marker]\n"
	fileMarker = `{"aadClientSecret": "file-marker"}`
)

var azureJSON = client.SecretFile{Path: "/etc/azure.json", Namespace: "cluster-acme", Name: "azure-json", Key: "worker"}

type bootRig struct {
	*Rig
	t    *testing.T
	acme *client.Client
}

func withBoot(t *testing.T, documents string, test func(*testing.T, bootRig)) {
	t.Helper()
	bubble(t, func(t *testing.T, r *Rig) {
		r.ServerOptions.Boot.URL = "https://boot.broker.test"
		r.Mount("secrets/cluster-acme/azure-json", map[string]string{"worker": fileMarker, "copy": `{"key": "` + strings.ReplaceAll(Root("acme").Secret, "/", `\/`) + `"}`})
		r.Configure(Bootstrap("globex") + documents)
		test(t, bootRig{r, t, r.Start().Client(Target, Subject("acme"))})

		files, err := filepath.Glob(r.Path("data/*"))
		r.Must(err)
		text := r.Audit.String() + r.Log.String() + r.Metrics()
		for _, file := range files {
			content, err := os.ReadFile(file)
			r.Must(err)
			text += string(content)
		}
		if strings.Contains(text, "-marker") || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(fileMarker))) {
			t.Error("the boot data is in a log or in the database")
		}
	})
}

// stage returns the ticket.
func (r bootRig) stage(c *client.Client, machine string, files ...client.SecretFile) string {
	r.t.Helper()
	stub, err := c.Stage(r.t.Context(), client.Boot{Machine: machine, Files: files}, []byte(bootData))
	r.Must(err)
	ticket, ok := strings.CutPrefix(strings.TrimSpace(stub.UserData.Reveal()), "#include-once\nhttps://boot.broker.test/boot/")
	if !ok || stub.Storage != "Broker" {
		r.t.Fatal(stub.UserData.Reveal())
	}
	return ticket
}

func (r bootRig) fetch(from, ticket string, want fault.Reason) {
	r.t.Helper()
	data, err := r.Broker.Fetch(r.t.Context(), broker.NewCall("FetchBootData", from+":1"), secret.New(ticket))
	if line := r.LastAudit(); line.Reason != string(want) || (err == nil) != strings.Contains(string(data), "data-marker") || (err == nil) != (want == "") {
		r.t.Errorf("got %q, %v, audited as %+v; want %q", data, err, line, want)
	}
}

func (r bootRig) request(method, ticket string) string {
	r.t.Helper()
	req, err := http.NewRequestWithContext(r.t.Context(), method, "https://boot.broker.test/boot/"+ticket, http.NoBody)
	r.Must(err)
	reply, err := (&http.Transport{DialContext: r.Net.Dial, TLSClientConfig: r.TLS(), DisableKeepAlives: true}).RoundTrip(req)
	r.Must(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	r.Must(err)
	return reply.Status + " " + string(body)
}

func TestTicketServesOneMachineBriefly(t *testing.T) {
	withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
		ticket, late := r.stage(r.acme, "a", azureJSON), r.stage(r.acme, "b")
		time.Sleep(29*time.Minute + 30*time.Second)
		r.fetch("192.0.2.1", ticket, "")
		r.fetch("192.0.2.2", ticket, fault.TicketReplayed)
		time.Sleep(50 * time.Second)
		r.fetch("192.0.2.1", ticket, "")
		r.fetch("192.0.2.1", late, fault.TicketExpired)
		time.Sleep(10 * time.Second)
		r.fetch("192.0.2.1", ticket, fault.TicketReplayed)
		time.Sleep(12 * time.Hour)
		r.fetch("192.0.2.1", ticket, fault.TicketReplayed)
		Contains(t, r.Metrics(), `action="FetchBootData",reason="TICKET_REPLAYED",verdict="deny"} 3`)
		if strings.Count(r.Audit.String(), "SweepBootData") != 2 || strings.Contains(r.Audit.String()+r.Log.String(), ticket) {
			t.Error(r.Audit.String())
		}
		time.Sleep(13 * time.Hour)
		r.fetch("192.0.2.1", ticket, fault.Unauthenticated)
	})
}

func TestPassingFailuresAre503(t *testing.T) {
	withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
		ticket, acme := r.stage(r.acme, "a", azureJSON), &pb.Selector{Tenant: "acme"}
		Contains(t, r.request(http.MethodHead, ticket), "405 ")
		Contains(t, r.request(http.MethodGet, "wrong"), "403 ")

		r.Audit.Before(func() error { return errors.New("disk full") })
		Contains(t, r.request(http.MethodGet, ticket), "503 ")
		r.Audit.Before(nil)
		time.Sleep(2 * time.Minute)

		alter(r.Rig, `CREATE TRIGGER full BEFORE UPDATE ON boot_data BEGIN SELECT RAISE(FAIL, 'disk full'); END`)
		Contains(t, r.request(http.MethodGet, ticket), "503 ")
		alter(r.Rig, `DROP TRIGGER full`)

		_, err := r.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: acme})
		r.Must(err)
		Contains(t, r.request(http.MethodGet, ticket), "503 ")
		if _, err := r.acme.Stage(t.Context(), client.Boot{Machine: "b"}, []byte(bootData)); !errors.Is(err, client.ErrDenied) {
			t.Errorf("suspended: %v", err)
		}
		_, err = r.As(Operator).Resume(t.Context(), &pb.ResumeRequest{Selector: acme})
		r.Must(err)
		Contains(t, r.request(http.MethodGet, ticket), "200 ", base64.StdEncoding.EncodeToString([]byte(fileMarker)))
	})
}

func TestReleaseKeepsTenantsApart(t *testing.T) {
	withBoot(t, Bootstrap("acme")+"  maxStaged: 2\n", func(t *testing.T, r bootRig) {
		const name = `../"a'; --`
		first, second := r.stage(r.acme, name), r.stage(r.acme, name)
		if _, err := r.acme.Stage(t.Context(), client.Boot{Machine: "c"}, []byte(bootData)); !strings.Contains(fmt.Sprint(err), "limit of 2") {
			t.Errorf("over the limit: %v", err)
		}
		other := r.stage(r.Client(Target, Subject("globex")), name)
		r.acme = r.Client(Target, Subject("acme")) // The two share a token file.
		for _, want := range []int{2, 0} {
			if removed, err := r.acme.Release(t.Context(), client.Boot{Machine: name}); err != nil || removed != want {
				t.Errorf("removed %d, want %d: %v", removed, want, err)
			}
		}
		r.fetch("192.0.2.1", first, fault.TicketExpired)
		r.fetch("192.0.2.1", second, fault.TicketExpired)
		r.fetch("192.0.2.1", other, "")
		r.stage(r.acme, "c")
	})
}

func TestStageRefusals(t *testing.T) {
	documents := Credential("acme") + Credential("globex", FromSecret("globex")...) +
		Bootstrap("acme", "secrets: [", "secrets: [{namespace: cluster-globex, name: cloud}, ") + "  storage: [InstanceUserData, Broker]\n"
	withBoot(t, documents, func(t *testing.T, r bootRig) {
		r.Mount("secrets/cluster-globex/cloud", map[string]string{"note": "harmless"})
		r.Mount("secrets/cluster-globex/azure-json", map[string]string{"worker": fileMarker})
		file := func(namespace, name, key string) []client.SecretFile {
			return []client.SecretFile{{Path: "/a", Namespace: namespace, Name: name, Key: key}}
		}
		for want, boot := range map[string]client.Boot{
			"does not list secret:cluster-globex/azure-json":     {Files: file("cluster-globex", "azure-json", "worker")},
			"secret:cluster-globex/cloud is or holds a":          {Files: file("cluster-globex", "cloud", "note")},
			"secret:cluster-acme/azure-json is or holds a":       {Files: file("cluster-acme", "azure-json", "copy")},
			"INVALID_REQUEST: a file needs":                      {Files: file("cluster-acme", "azure-json", "../../cluster-globex/cloud/note")},
			"SOURCE_UNAVAILABLE":                                 {Files: file("cluster-acme", "azure-json", "absent")},
			"takes no Secret":                                    {Storage: "UnencryptedUserData", Files: []client.SecretFile{azureJSON}},
			"allows only the storage":                            {Storage: "SSMParameterStore"},
			"the storage must be":                                {Storage: "Bucket"},
			"NOT_ALLOWED: no such Bootstrap document lists this": {Bootstrap: "globex"},
		} {
			boot.Machine = "a"
			if _, err := r.acme.Stage(t.Context(), boot, []byte(bootData)); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
		r.stage(r.acme, "the default is never the unprotected one")

		plain := client.Boot{Machine: "a", Storage: "InstanceUserData"}
		data := "\ufeff#cloud-config\r\n#" + strings.Repeat("x", 16<<10-19)
		if stub, err := r.acme.Stage(t.Context(), plain, []byte(data)); err != nil || stub.UserData.Reveal() != data || len(stub.Warnings) != 1 {
			t.Errorf("passing through: %v", err)
		}
		if _, err := r.acme.Stage(t.Context(), plain, []byte(data+"x")); !strings.Contains(fmt.Sprint(err), "limit of 16 KiB") {
			t.Errorf("over the limit: %v", err)
		}
	})
}

func TestNoCopyOfARootIsStaged(t *testing.T) {
	const key = `a+root&"key"/0123`
	for _, c := range []struct {
		root       map[string]string
		file, want string
	}{
		{map[string]string{"accessKeyId": "AKIA", "secretAccessKey": key}, `{"k": "a\u002Broot\u0026\"key\"\/0123"}`, "is or holds a"},
		{map[string]string{"secretAccessKey": key}, key, "is or holds a"},
		{map[string]string{"accessKeyId": "two\nlines", "secretAccessKey": key}, key, "is unreadable"},
		{map[string]string{"secretAccessKey": key}, "harmless", "<nil>"},
		{map[string]string{"credentials": "[a]\nregion=r\n[b]\naws_secret_access_key=" + key}, key, "is or holds a"},
		{map[string]string{"credentials": "[a]\nregion=r\n[b]\naws_secret_access_key=" + key}, "harmless", "<nil>"},
		{map[string]string{"secretAccessKey": key, "roleARN": "another"}, key, "is or holds a"},
		{map[string]string{"secretAccessKey": key, "roleARN": "another"}, "harmless", "<nil>"},
		{nil, "harmless", "<nil>"},
	} {
		withBoot(t, Credential("acme", FromSecret("acme")...)+Bootstrap("acme"), func(t *testing.T, r bootRig) {
			if r.Mount("secrets/cluster-acme/azure-json", map[string]string{"worker": c.file}); c.root != nil {
				r.Mount("secrets/cluster-acme/cloud", c.root)
			}
			_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "a", Files: []client.SecretFile{azureJSON}}, []byte(bootData))
			Contains(t, fmt.Sprint(err), c.want)
		})
	}
}

func TestWhatCannotBeDeletedDoesNotFillTheQuota(t *testing.T) {
	documents := Credential("acme", Endpoint, Endpoint+`, "http://127.0.0.1:2"`) + Bootstrap("acme") +
		"  maxStaged: 1\n  storage: [Broker, ClusterObjectStore]\n  s3: {credential: acme, region: eu-central-1, bucket: boot, endpoint: 'http://127.0.0.1:2'}\n"
	withBoot(t, documents, func(t *testing.T, r bootRig) {
		r.Serve("127.0.0.1:2", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
		_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "a", Storage: "ClusterObjectStore"}, []byte(bootData))
		Contains(t, fmt.Sprint(err), "AWS refused")
		time.Sleep(31 * time.Minute)
		r.stage(r.acme, "b")
	})
}

func TestTicketKeepsItsAddressThroughAnOutage(t *testing.T) {
	withBoot(t, Bootstrap("acme"), func(t *testing.T, r bootRig) {
		ticket := r.stage(r.acme, "a")
		r.Audit.Before(func() error { return errors.New("disk full") })
		if _, err := r.Broker.Fetch(t.Context(), broker.NewCall("FetchBootData", "192.0.2.1:1"), secret.New(ticket)); err == nil {
			t.Error("served with no audit line")
		}
		r.Audit.Before(nil)
		time.Sleep(2 * time.Minute)
		r.fetch("192.0.2.2", ticket, fault.TicketReplayed)
		r.fetch("192.0.2.1", ticket, "")
	})
}

// A bucket is S3 as far as the sweeper can tell.
type bucket struct {
	mu      sync.Mutex
	objects map[string]bool
	down    bool
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.Method == http.MethodPut { // Even a write that fails may land.
		b.objects[r.URL.Path] = true
	}
	if b.down || !strings.Contains(r.Header.Get("Authorization"), "/eu-central-1/s3/") {
		w.WriteHeader(http.StatusServiceUnavailable)
	} else if r.Method == http.MethodDelete {
		delete(b.objects, r.URL.Path)
	}
}

// set returns how many objects there are.
func (b *bucket) set(down bool) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.down = down
	return len(b.objects)
}

func TestSweeperFindsWhatWasLeftAtAWS(t *testing.T) {
	documents := Credential("acme", Endpoint, Endpoint+`, "http://127.0.0.1:2"`) + Bootstrap("acme") +
		"  storage: [ClusterObjectStore]\n  s3: {credential: acme, region: eu-central-1, bucket: boot, endpoint: 'http://127.0.0.1:2'}\n"
	withBoot(t, documents, func(t *testing.T, r bootRig) {
		s3 := &bucket{objects: map[string]bool{}}
		r.Serve("127.0.0.1:2", s3)
		_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "a"}, []byte(bootData))
		r.Must(err)
		s3.set(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.acme.Stage(ctx, client.Boot{Machine: "b"}, []byte(bootData)); err == nil {
			t.Error("a write that failed gave a stub")
		}
		if _, err := r.acme.Release(t.Context(), client.Boot{Machine: "a"}); err == nil {
			t.Error("a release that failed was called done")
		}
		_, err = r.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
		r.Must(err)
		r.Stop()
		left := s3.set(false)
		r.Start()
		time.Sleep(time.Hour)
		synctest.Wait()
		if after := s3.set(false); left != 2 || after != 0 {
			t.Errorf("%d objects were left, and %d after the sweep", left, after)
		}
	})
}
