package credctl

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type selectorField struct {
	flag, usage string
	value       *string
}

func selectorFields(s *pb.Selector) []selectorField {
	return []selectorField{
		{"tenant", "select a `TENANT`", &s.Tenant},
		{"credential", "select a Credential by `NAME`", &s.Credential},
		{"source", "select a root by `REF`: env:NAME, secret:NAMESPACE/NAME or ambient", &s.Source},
		{"subject", "select a caller by its `SUBJECT`, in full", &s.Subject},
		{"issuer", "narrow --subject to the Issuer of this `NAME`", &s.Issuer},
		{"lease", "select a lease by `ID`", &s.LeaseId},
	}
}

// selectorFlags adds the flags of a selector. Call the function that it returns once they are parsed.
func selectorFlags(cmd *cobra.Command, withLease bool) func() (*pb.Selector, error) {
	s := &pb.Selector{}
	for _, f := range selectorFields(s) {
		if f.flag != "lease" || withLease {
			cmd.Flags().Var(&once{value: f.value}, f.flag, f.usage)
		}
	}
	return func() (*pb.Selector, error) {
		for _, f := range selectorFields(s) {
			*f.value = strings.TrimSpace(utf8(*f.value))
			// An unset shell variable must not widen the selection.
			if *f.value == "" && cmd.Flags().Changed(f.flag) {
				return nil, cli.Usagef("--%s is empty; give a value, or leave the flag out", f.flag)
			}
			if name := "CREDBROKER_" + strings.ToUpper(f.flag); *f.value != "" && os.Getenv(name) == *f.value {
				note(cmd, "warning: %s is set, and selects --%s %s", name, f.flag, *f.value)
			}
		}
		return s, nil
	}
}

// once is a flag that may not be repeated, since the last would win in silence.
type once struct {
	value *string
	set   bool
}

func (o *once) String() string { return *o.value }

func (o *once) Type() string { return "string" }

func (o *once) Set(value string) error {
	if o.set {
		return errors.New("it is given twice; run the command once for each")
	}
	*o.value = value
	o.set = true
	return nil
}

// asFlags returns a selector as it is typed.
func asFlags(s *pb.Selector) string {
	var words []string
	for _, f := range selectorFields(s) {
		if *f.value != "" {
			words = append(words, "--"+f.flag, cli.ShellQuote(*f.value))
		}
	}
	return strings.Join(words, " ")
}

func leasesCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "leases", Short: "List who was given which session, newest first", Args: cobra.NoArgs,
		Long: `List who was given which session, newest first. It needs the verb read.

A session that is "revoked" is no longer served, but a copy of it still works.
One that is "denied" is refused by the cloud too.

--since and --until choose the sessions that were valid at any moment between the
two, even if they were minted earlier. Each takes a time (2026-03-01T09:00:00Z),
a date (2026-03-01, meaning 00:00 UTC) or how long ago (90m, 7d).`,
		Example: `  credctl leases --tenant acme --live
  credctl leases --tenant acme --since 7d --until 24h
  credctl leases --access-key-id ASIAEXAMPLE -o json    # from a CloudTrail event to its caller`,
	}
	selector := selectorFlags(cmd, true)
	request := &pb.ListLeasesRequest{}
	cmd.Flags().StringVar(&request.AccessKeyId, "access-key-id", "", "select the session with this `ID`")
	cmd.Flags().BoolVar(&request.LiveOnly, "live", false, "leave out what has expired")
	var since, until moment
	cmd.Flags().Var(&since, "since", "leave out what had expired by this `TIME`")
	cmd.Flags().Var(&until, "until", "leave out what was minted after this `TIME`")
	cmd.Flags().StringVar(&request.PageToken, "page-token", "", "go on from where a list that was cut short ended")
	limit := cmd.Flags().Int("limit", 1000, "show at most `N` leases (0: all)")

	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) (err error) {
		request.Selector, err = selector()
		if err != nil {
			return err
		}
		request.Since, request.Until = since.at, until.at
		request.AccessKeyId = strings.TrimSpace(utf8(request.GetAccessKeyId()))
		request.PageToken = utf8(request.GetPageToken())
		if cmd.Flags().Changed("access-key-id") && request.GetAccessKeyId() == "" {
			return cli.Usagef("--access-key-id is empty; give a value, or leave the flag out")
		}
		if *limit < 0 {
			return cli.Usagef("--limit must be 0 or more")
		}
		all, err := listLeases(ctx, c, request, *limit)
		if err != nil {
			return err
		}
		if token := all.GetNextPageToken(); token != "" {
			defer note(cmd, "There are more; add --page-token %s, or --limit 0.", token)
		} else if len(all.GetLeases()) == 0 {
			defer note(cmd, "No lease matches.")
		}
		return out.print(cmd, all, leaseTable(all.GetLeases()))
	})
}

// listLeases reads pages until it has limit leases, or all of them if limit is 0.
func listLeases(
	ctx context.Context, c connection, req *pb.ListLeasesRequest, limit int,
) (*pb.ListLeasesResponse, error) {
	all := &pb.ListLeasesResponse{}
	for {
		remaining := max(limit-len(all.GetLeases()), 0)
		req.PageSize = int32(min(remaining, 1000)) //nolint:gosec // It is from 0 to 1000.
		page, err := c.ListLeases(ctx, req)
		if err != nil {
			return nil, err
		}
		all.Leases = append(all.Leases, page.GetLeases()...)
		all.NextPageToken = page.GetNextPageToken()
		if page.GetNextPageToken() == "" || len(all.GetLeases()) == limit {
			return all, nil
		}
		req.PageToken = page.GetNextPageToken()
	}
}

func leaseTable(leases []*pb.Lease) table {
	t := table{{"LEASE", "TENANT", "CREDENTIAL", "SUBJECT", "ACCESS KEY ID", "ROOT", "ISSUED", "EXPIRES", "STATE"}}
	for _, l := range leases {
		state := "live"
		switch {
		case l.GetExpiresAt().AsTime().Before(time.Now()):
			state = "expired"
		case l.GetDeniedAt() != nil:
			state = "denied"
		case l.GetRevokedAt() != nil:
			state = "revoked"
		}
		t.row(l.GetId(), l.GetTenant(), l.GetCredential(), l.GetSubject(), l.GetAccessKeyId(), l.GetRootVersion(),
			when(l.GetIssuedAt()), when(l.GetExpiresAt()), state)
	}
	return t
}
