package credctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// An order holds the flags that revoke, suspend and resume share.
type order struct {
	selector *pb.Selector
	reason   string
	dryRun   bool
}

// order gives a command those flags, and makes it run do with their values.
func (r *remote) order(cmd *cobra.Command, do func(context.Context, connection, output, order) error) *cobra.Command {
	var o order
	selector := selectorFlags(cmd, cmd.Name() == "revoke")
	cmd.Flags().StringVar(&o.reason, "reason", "", "`TEXT` for the audit log")
	if cmd.Name() != "resume" {
		cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "show what would be revoked, and change nothing")
	}
	cmd.Args = cobra.NoArgs
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		o.selector, err = selector()
		if err != nil {
			return err
		}
		if asFlags(o.selector) == "" {
			return cli.Usagef("give a selector, such as --tenant, --credential, --subject or --source")
		}
		o.reason = strings.TrimSpace(utf8(o.reason))
		return nil
	}
	return r.query(cmd, func(ctx context.Context, c connection, out output, _ []string) error {
		return do(ctx, c, out, o)
	})
}

func revokeCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "revoke SELECTOR", Short: "Drop sessions everywhere, and end them at the cloud if that is set up",
		Long: `Make every replica and agent drop the selected sessions. The next request mints a
new one: to stop that too, use suspend. It needs the verb revoke.

Keystone is told to end its tokens, and AWS to deny its sessions where a Credential
has a revokerRoleARN. For any others the reply says until when a stolen copy works.

Several flags narrow each other. A lease stands for all sessions of its caller and
Credential. The status is 1 if the cloud was told, and has not confirmed it yet.`,
		Example: `  credctl revoke --tenant acme --dry-run
  credctl revoke --source env:MACHINE_ACME --reason "key in a support ticket"`,
	}
	return r.order(cmd, func(ctx context.Context, c connection, out output, o order) error {
		reply, err := c.Revoke(ctx, &pb.RevokeRequest{Selector: o.selector, Reason: o.reason, DryRun: o.dryRun})
		if err != nil {
			return err
		}
		return o.report(cmd, out, reply, reply.GetRevocation(), nil)
	})
}

func suspendCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "suspend SELECTOR", Short: "Revoke, and refuse new requests until resume",
		Long: "Do what revoke does, and refuse new requests until resume, also after a restart. It needs the verb revoke.",
		Example: "  credctl suspend --subject system:serviceaccount:cluster-acme:machine-controller " +
			`--reason "pod compromised"`,
	}
	return r.order(cmd, func(ctx context.Context, c connection, out output, o order) error {
		reply, err := c.Suspend(ctx, &pb.SuspendRequest{Selector: o.selector, Reason: o.reason, DryRun: o.dryRun})
		if err != nil {
			return err
		}
		heading := fmt.Sprintf("Suspended. To lift it: credctl resume %s", asFlags(o.selector))
		if reply.GetRevocation().GetCredentialCount() == 0 {
			heading = "NO CREDENTIAL MATCHES, so this stops nobody today. " + heading
		}
		if o.dryRun {
			heading = "Would suspend " + asFlags(o.selector) + "."
		}
		return o.report(cmd, out, reply, reply.GetRevocation(), table{{heading}})
	})
}

// report prints what was revoked, below the rows in t. It fails if a cloud has yet to confirm the revocation.
func (o order) report(cmd *cobra.Command, out output, reply proto.Message, r *pb.Revocation, t table) error {
	leases := count(int(r.GetLeaseCount()), "lease")
	switch {
	case r.GetLeaseCount() == 0:
		t.row("No live lease matches " + asFlags(o.selector) + ", so nothing was revoked.")
	case o.dryRun:
		t.row("Dry run: would revoke " + leases + " for " + asFlags(o.selector) + ".")
	default:
		t.row("Revoked " + leases + " for " + asFlags(o.selector) + ".")
	}
	if shown := r.GetLeases(); len(shown) > 0 {
		t = append(t, leaseTable(shown)...)
		if len(shown) < int(r.GetLeaseCount()) {
			t.row("... and more; 'credctl leases' lists all.")
		}
	}
	for _, role := range r.GetRoles() {
		t = append(t, o.describeOutcome(role)...)
	}
	if err := out.print(cmd, reply, t); err != nil {
		return err
	}
	if r.GetCredentialCount() == 0 && r.GetLeaseCount() == 0 && o.selector.GetLeaseId() == "" {
		note(cmd, "warning: no Credential matches %s; check the spelling", asFlags(o.selector))
	}
	isPending := func(role *pb.RoleOutcome) bool { return role.GetState() == pb.RoleOutcome_STATE_PENDING }
	if !o.dryRun && slices.ContainsFunc(r.GetRoles(), isPending) {
		return errors.New("the broker has dropped the sessions, but the cloud does not deny them all yet; " +
			"the broker keeps trying")
	}
	return nil
}

// A broker that names no provider has only AWS.
var cloudNames = map[string]string{"": "AWS", "aws": "AWS", "openstack": "Keystone", "azure": "Azure", "gcp": "Google"}

func (o order) describeOutcome(role *pb.RoleOutcome) table {
	sessions := role.GetRole() + ": " + count(int(role.GetLeaseCount()), "session")
	cloud := cmp.Or(cloudNames[role.GetProvider()], role.GetProvider())
	verb, delay := "ended", ""
	if cloud == "AWS" {
		verb, delay = "denied", ", which may take minutes to apply that everywhere"
	}
	switch {
	case role.GetProvider() == "http":
		return table{{sessions + " with nothing to end, since the token never leaves the broker. To stop its use, suspend."}}
	case role.GetState() == pb.RoleOutcome_STATE_DENIED:
		return table{{sessions + " " + verb + " at " + cloud + delay + "."}}
	case role.GetState() == pb.RoleOutcome_STATE_PENDING && o.dryRun:
		return table{{sessions + " would be " + verb + " at " + cloud + "."}}
	}
	var t table
	t.row(fmt.Sprintf("%s NOT ended at %s, and valid until %s: %s.",
		sessions, cloud, when(role.GetValidUntil()), role.GetDetail()))
	if role.GetPolicy() != "" {
		t.row("To end that by hand (delete the policy once that time has passed):")
		roleName := awsname.ParseARN(role.GetRole()).Name
		t.row(fmt.Sprintf("  aws iam put-role-policy --role-name %s --policy-name %s --policy-document %s",
			cli.ShellQuote(roleName), cli.ShellQuote(role.GetPolicyName()), cli.ShellQuote(role.GetPolicy())))
	}
	return t
}

func resumeCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume SELECTOR", Short: "Lift a suspension",
		Long:    "Lift the suspension that has exactly this selector. 'credctl status' lists them. It needs the verb revoke.",
		Example: "  credctl resume --tenant acme",
	}
	return r.order(cmd, func(ctx context.Context, c connection, out output, o order) error {
		reply, err := c.Resume(ctx, &pb.ResumeRequest{Selector: o.selector, Reason: o.reason})
		if err != nil {
			return err
		}
		t := table{{"Resumed " + asFlags(o.selector) + "."}}
		if len(reply.GetLifted()) == 0 {
			t = table{{"No suspension that you may lift has exactly " + asFlags(o.selector) + ", so nothing was resumed."}}
		}
		for _, s := range reply.GetRemaining() {
			t.row("Still suspended: " + describeSuspension(s))
		}
		return out.print(cmd, reply, t)
	})
}

func describeSuspension(s *pb.Suspension) string {
	text := asFlags(cmp.Or(s.GetSelector(), &pb.Selector{}))
	if tenant := s.GetOnlyForTenant(); tenant != "" {
		text += " within tenant " + tenant
	}
	text += ", by " + s.GetOperator() + " at " + when(s.GetCreatedAt())
	if s.GetReason() != "" {
		text += ": " + s.GetReason()
	}
	return text
}
