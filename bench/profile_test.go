package bench

import (
	"log/slog"
	"testing"

	"google.golang.org/grpc"

	"github.com/credbroker/credbroker/internal/audit"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// BenchmarkProfile runs the broker in this process, where -cpuprofile and -memprofile see it.
func BenchmarkProfile(b *testing.B) {
	for _, name := range []string{"cached", "mint"} {
		b.Run(name, func(b *testing.B) {
			r, subject := New(b), Subject("all")
			sts, pick := startSTS(r), func(i int) int { return i }
			if name == "cached" {
				pick = func(i int) int { return i % hot }
			}
			var documents []byte
			for i := range min(b.N, pick(b.N-1)+hot) {
				documents = append(documents, sts.document(i, Subject(tenant(i)), subject)+"  tenant: all\n"...)
			}
			r.Configure(string(documents))
			r.SetRoot("all", Root("all"))
			file, err := audit.OpenFile(r.Path("audit.log"))
			r.Must(err)
			b.Cleanup(func() { _ = file.Close() })
			r.AuditTo, r.ServerOptions.CallerRate, r.BrokerOptions.Dial = file, 1e7, nil
			r.ServerOptions.Logger = slog.New(slog.NewTextHandler(r.Log, nil))
			listener := listen(r)
			r.StartOn(listener)
			all, _ := connect(r, listener.Addr().String(), clients, grpc.WithPerRPCCredentials(tokenOf(r, subject)))
			b.ReportAllocs()
			b.ResetTimer()
			each(r, b.N, func(i int) error {
				_, err := all[i%clients].Issue(b.Context(), issueFor(pick(i)))
				return err
			})
		})
	}
}
