package broker_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestLeasesInAWindow(t *testing.T) {
	r := New(t, "acme").Start()
	r.As(Subject("acme")).Get("acme")
	operator := r.As(Operator)
	in := func(d time.Duration) *timestamppb.Timestamp { return timestamppb.New(time.Now().Add(d)) }
	for _, c := range []struct {
		since, until *timestamppb.Timestamp
		want         int
	}{
		{in(10 * time.Minute), in(20 * time.Minute), 1}, // It was minted earlier, and is still valid then.
		{in(2 * time.Hour), nil, 0},
		{nil, in(-time.Minute), 0},
		{nil, timestamppb.New(time.Time{}), 0},
		{&timestamppb.Timestamp{Seconds: -1 << 62}, &timestamppb.Timestamp{Seconds: 1 << 62}, 1},
	} {
		reply, err := operator.ListLeases(t.Context(), &pb.ListLeasesRequest{Since: c.since, Until: c.until})
		if err != nil || len(reply.GetLeases()) != c.want {
			t.Errorf("from %v to %v: %v, %v; want %d", c.since, c.until, reply, err, c.want)
		}
	}
	Contains(t, r.LastAudit().Detail, "since 1970-01-01T00:00:00Z until 9999-12-31T23:59:59Z")
	_, err := operator.ListLeases(t.Context(), &pb.ListLeasesRequest{Since: in(0), Until: in(-time.Hour)})
	if Reason(err) != fault.InvalidRequest {
		t.Errorf("a window that ends before it begins: %v", err)
	}
}

func TestStatusOfWhatIsFailing(t *testing.T) {
	r := New(t, "acme")
	// The first page's worth are well. Then come one that the cloud refuses, and two with no root.
	var documents strings.Builder
	for i := range 1000 {
		documents.WriteString(Credential("acme", "{name: acme}", fmt.Sprintf("{name: a-%d}", i)) + "  tenant: acme\n")
	}
	r.Configure(documents.String() + Credential("acme", Role("acme"), Role("absent")) +
		Credential("globex") + Credential("initech") + TenantOperator("globex"))
	r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
	_, err := r.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Credential: "a-1"}})
	r.Must(err)

	for subject, want := range map[string]string{Operator: "[[] [acme globex] [initech]]", "admin-globex": "[[globex]]"} {
		var pages [][]string
		for token := ""; len(pages) == 0 || token != ""; {
			reply, err := r.As(subject).Status(t.Context(), &pb.StatusRequest{FailingOnly: true, PageSize: 2, PageToken: token})
			r.Must(err)
			var names []string
			for _, c := range reply.GetCredentials() {
				names = append(names, c.GetName())
			}
			for _, s := range reply.GetSuspensions() {
				names = append(names, s.String())
			}
			pages, token = append(pages, names), reply.GetNextPageToken()
		}
		if got := fmt.Sprint(pages); got != want {
			t.Errorf("%s got the pages %s, want %s", subject, got, want)
		}
	}
}

func TestAgeOfRootsInFilesAndVariables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t, "acme", "globex")
		write := func(key, value string, age time.Duration) {
			at := time.Now().Add(-age)
			r.Must(os.Chtimes(r.Write("secrets/cluster-acme/cloud/"+key, value), at, at))
		}
		write("accessKeyId", Root("acme").ID, 2*time.Hour)
		write("secretAccessKey", Root("acme").Secret, time.Hour)
		write("unrelated", "text", 0)
		r.Configure(Credential("acme", FromSecret("acme")...) + Credential("globex"))
		reply, err := r.Start().As(Operator).Status(t.Context(), &pb.StatusRequest{})
		r.Must(err)
		file, variable := reply.GetCredentials()[0], reply.GetCredentials()[1]
		if time.Since(file.GetRootChangedAt().AsTime()) != time.Hour || variable.GetRootChangedAt() != nil {
			t.Errorf("got %v", reply)
		}
		Contains(t, r.Metrics(), `oldest_root_age_seconds{provider="aws"} 3600`+"\n",
			`oldest_root_age_seconds{provider="gcp"} 0`+"\n", "roots_of_unknown_age 1\n")

		// The metric notices a new root although nobody uses the Credential.
		time.Sleep(time.Minute)
		write("secretAccessKey", "another", 5*time.Second)
		r.Metrics()
		synctest.Wait()
		Contains(t, r.Metrics(), `oldest_root_age_seconds{provider="aws"} 5`+"\n")
	})
}
