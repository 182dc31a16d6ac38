package server_test

import (
	"encoding/pem"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type hostsStream = grpc.ServerStreamingClient[pb.WatchHostsResponse]

// pairing returns a Credential of the caller "platform". Its root is missing.
func pairing(name, tenant, endpoints string, cas ...*throwaway.CA) string {
	bundle := ""
	for _, ca := range cas {
		bundle += string(ca.PEM)
	}
	return fmt.Sprintf(`---
apiVersion: credbroker.io/v1
kind: Credential
metadata: {name: %[1]s}
spec:
  tenant: %s
  from: {secretRef: {namespace: roots, name: %[1]s}}
  callers: [{issuer: platform, subject: platform}]
  endpoints: [%[3]s]
  caBundle: %q
  http: {auth: bearer}
`, name, tenant, endpoints, bundle)
}

func watchHosts(r *Rig, c *Caller) hostsStream {
	stream, err := c.WatchHosts(r.TB.Context(), &pb.WatchHostsRequest{})
	r.Must(err)
	return stream
}

// nextList joins the parts of a list.
func nextList(r *Rig, stream hostsStream) *pb.WatchHostsResponse {
	r.TB.Helper()
	list := &pb.WatchHostsResponse{}
	for !list.GetComplete() {
		part, err := stream.Recv()
		r.Must(err)
		if size := proto.Size(part); size > 32<<10 {
			r.TB.Errorf("a part has %d bytes", size)
		}
		proto.Merge(list, part)
	}
	return list
}

func TestWatchHostsSendsEachChangeOfTheCallersOrigins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		documents := pairing("first", "acme", "https://a.test/v1, https://a.test/v2, https://b.test:8443") + "  suspended: true\n" +
			r.APICredential("globex") // It does not list the caller.
		r.Configure(documents)
		stream := watchHosts(r, r.Start().WithToken(r.Issuer.Token("platform", time.Hour)))
		expect := func(want string) {
			t.Helper()
			var got []string
			for _, host := range nextList(r, stream).GetHosts() {
				got = append(got, fmt.Sprint(host.GetOrigin(), host.GetProviders(), host.GetTokenHeaders()))
			}
			if strings.Join(got, " ") != want {
				t.Errorf("got %q, want %s", got, want)
			}
		}
		expect("https://a.test[http] [Authorization] https://b.test:8443[http] [Authorization]")

		r.Configure(documents + pairing("second", "acme", "https://a.test/v3")) // The origins stay as they are.
		time.Sleep(time.Minute)
		r.Configure(pairing("second", "acme", "https://c.test"))
		expect("https://c.test[http] [Authorization]")
		r.Configure("")
		expect("")
		if _, err := stream.Recv(); Reason(err) != fault.Unauthenticated {
			t.Errorf("when the token expires: %v", err)
		}

		synctest.Wait()
		var lines []string
		for _, line := range r.AuditLines() {
			if line.Action == "WatchHosts" {
				lines = append(lines, line.Verdict+" "+strconv.Itoa(line.Count))
			}
		}
		if want := []string{"allow 2", "allow 1", "allow 0", "deny 0"}; !slices.Equal(lines, want) {
			t.Errorf("audited as %q, want %q", lines, want)
		}
	})
}

func TestAFleetOfUnlistedAgentsLearnsThatItIsUnlistedAndIsAuditedInSum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		r.ServerOptions.MemoryLimit, r.ServerOptions.CallerRate = smallLimit, 0
		r.Configure(pairing("first", "acme", "https://a.test"))
		r.Start()
		ask := func(c *Caller) error {
			_, err := watchHosts(r, c).Recv()
			return err
		}
		// The one that comes first fills the group's share with streams.
		first := r.As("nobody")
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			err = ask(first)
		}
		const fleet, tries = 3, 300
		var asking sync.WaitGroup // All at once, since a refusal can take two seconds, in which the allowance grows.
		for i := range fleet {
			agent := r.As(fmt.Sprint("nobody-", i))
			for range tries {
				asking.Go(func() {
					if err := ask(agent); Reason(err) != fault.NotAllowed {
						t.Errorf("an unlisted agent with no room got %v, and must hear that it has no hosts", err)
					}
				})
			}
		}
		asking.Wait()

		listed := r.As("platform")
		r.Must(ask(listed))
		for i, err := 0, error(nil); Reason(err) != fault.RateLimited; i++ {
			err = ask(listed)
			if Reason(err) == fault.NotAllowed || i > 1000 {
				t.Fatalf("a listed agent with no room got %v, and must wait", err)
			}
		}

		time.Sleep(6 * time.Second)
		lines, summed := 0, 0
		for _, line := range r.AuditLines() {
			if line.Reason == string(fault.NotAllowed) {
				lines, summed = lines+1, summed+max(line.Count, 1)
			}
		}
		if lines > 600 || summed != fleet*tries+1 {
			t.Errorf("%d refusals took %d lines, which stand for %d", fleet*tries+1, lines, summed)
		}
	})
}

func TestEmptyListsOfUnlistedAgentsAreAuditedInSum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		r.ServerOptions.CallerRate = 0
		r.Start()
		const streams = 700
		agents := []*Caller{r.As("nobody"), r.As("no one")}
		for i := range streams {
			nextList(r, watchHosts(r, agents[i%2]))
		}
		time.Sleep(6 * time.Second)
		lines, summed := 0, 0
		for _, line := range r.AuditLines() {
			if line.Caller != "" {
				lines, summed = lines+1, summed+max(line.Count, 1)
			}
		}
		if lines > 600 || summed != streams {
			t.Errorf("%d empty lists took %d lines, which stand for %d", streams, lines, summed)
		}
	})
}

func TestACACountsOnlyIfEveryTenantOfTheHostNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		common, own := throwaway.NewCA(), throwaway.NewCA()
		r.Configure(pairing("a1", "acme", "https://alone.test, https://shared.test, https://public.test", common, own) +
			pairing("a2", "acme", "https://alone.test, https://plain.test") +
			pairing("g1", "globex", "https://shared.test:8443", common) +
			pairing("g2", "globex", "https://public.test"))
		list := nextList(r, watchHosts(r, r.Start().As("platform")))

		names := map[string]string{string(common.PEM): "common", string(own.PEM): "own"}
		var got []string
		for _, host := range list.GetHosts() {
			var cas []string
			for _, i := range host.GetCaIndexes() {
				cas = append(cas, names[string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: list.GetCertificates()[i]}))])
			}
			got = append(got, fmt.Sprint(host.GetOrigin(), slices.Sorted(slices.Values(cas))))
		}
		want := []string{
			"https://alone.test[common own]", "https://plain.test[]", "https://public.test[]",
			"https://shared.test[common]", "https://shared.test:8443[common]",
		}
		if !slices.Equal(got, want) || len(list.GetCertificates()) != 2 {
			t.Errorf("got %q with %d certificates,\nwant %q with 2", got, len(list.GetCertificates()), want)
		}
	})
}

func TestALongListOfHostsComesInParts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(t)
		var documents strings.Builder
		for i := range 30 {
			var endpoints []string
			for j := range 20 {
				endpoints = append(endpoints, fmt.Sprintf("https://%s.h%d-%d.test", strings.Repeat("a", 60), i, j))
			}
			document := pairing(fmt.Sprint("c", i), "acme", strings.Join(endpoints, ", ")+", https://shared.test")
			documents.WriteString(strings.Replace(document, "auth: bearer", fmt.Sprint("auth: header, header: X-Key-", i), 1))
		}
		r.Configure(documents.String())
		headers := map[string][]string{}
		for _, host := range nextList(r, watchHosts(r, r.Start().As("platform"))).GetHosts() {
			headers[host.GetOrigin()] = append(headers[host.GetOrigin()], host.GetTokenHeaders()...)
		}
		if shared := headers["https://shared.test"]; len(headers) != 601 || len(shared) != 30 {
			t.Errorf("got %d origins, and the headers %q; want 601 and 30", len(headers), shared)
		}
	})
}
