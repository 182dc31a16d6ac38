package adopt

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/retry"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

var (
	errCloudRefused = errors.New("the cloud refused the key")
	errNotYet       = errors.New("it has another Credential for it than was foreseen")
)

func (n Name) ref() ref.Ref { return ref.Ref{Kind: ref.Secret, Namespace: n.Namespace, Name: n.Name} }

func reasonOf(err error) fault.Reason {
	if failure, ok := errors.AsType[*client.Error](err); ok {
		return fault.Reason(failure.Reason)
	}
	return ""
}

func (t *try) show(ctx context.Context, request *pb.ShowCredentialRequest) (*pb.ShowCredentialResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	return t.Broker.ShowCredential(ctx, request)
}

// findCredential asks which Credential will read the root's Secret, which need not exist yet.
func (t *try) findCredential(ctx context.Context) error {
	annotations := maps.Clone(t.root.annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return config.CopiesData(key) })
	request := &pb.ShowCredentialRequest{
		Ref: wire.Message(t.To.ref()), Suppose: &pb.SecretMetadata{Labels: t.root.labels, Annotations: annotations},
	}
	if t.Credential != "" {
		request = &pb.ShowCredentialRequest{Ref: wire.Message(ref.Ref{Name: t.Credential})}
	}
	reply, err := t.show(ctx, request)
	switch reason := reasonOf(err); {
	case reason == fault.NotAllowed || reason == fault.InvalidRequest:
		return t.refuse("credential", "no Credential would read %s: %v; check --to, --label and --annotation", t.To, err)
	case reason == fault.AmbiguousReference:
		return t.refuse("credential", "%v, with --credential", err)
	case err != nil:
		return err
	}
	t.document, t.tenantIssuers = reply.GetDocument(), reply.GetTenantIssuers()
	t.credential, err = parseCredential(t.document)
	if err != nil {
		return fmt.Errorf("this credctl cannot read the broker's Credential; use one of the broker's release: %w", err)
	}
	t.result.Credential = t.credential.Name
	if t.credential.Source != t.To.ref() {
		return t.refuse("credential", "the Credential %s reads %s, not %s",
			t.credential.Name, t.credential.SourceName(), t.To)
	}
	t.record.Provider, t.record.Entry = t.credential.RootForm(), t.credential.Spec.RootEntry
	return nil
}

func parseCredential(text string) (*config.Credential, error) {
	var document struct {
		Metadata struct{ Name string }
		Spec     json.RawMessage
	}
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	var report config.Report
	set := config.ParseResource("broker", "Credential", document.Metadata.Name, document.Spec, &report)
	if err := report.Err(); err != nil {
		return nil, err
	}
	return set.Credentials[0], nil
}

// checkNotRead keeps a placeholder from becoming the root of a Credential that reads the platform's Secret itself.
func (t *try) checkNotRead(ctx context.Context) error {
	if t.From == t.To { // They are in different clusters.
		return nil
	}
	_, err := t.show(ctx, &pb.ShowCredentialRequest{Ref: wire.Message(t.From.ref())})
	switch reason := reasonOf(err); {
	case reason == fault.NotAllowed:
		return nil
	case err != nil && reason != fault.AmbiguousReference:
		return err
	}
	t.object("credential", "a Credential reads %s itself, and would take the placeholder for its root; "+
		"'credctl show %s' prints it", t.From, t.From.ref())
	return nil
}

// await repeats a call while the replica that answers has not seen the root's Secret.
func (t *try) await(ctx context.Context, call func(context.Context) error) error {
	waiting, cancel := context.WithTimeout(ctx, t.Wait)
	defer cancel()
	pauses := retry.NewBackoff(20*time.Millisecond, 2*time.Second)
	for {
		callCtx, cancel := context.WithTimeout(ctx, t.Timeout)
		err := call(callCtx)
		cancel()
		reason := reasonOf(err)
		if !errors.Is(err, errNotYet) && reason != fault.NotAllowed && reason != fault.SourceUnavailable {
			return err
		}
		if !pauses.Wait(waiting) {
			return fmt.Errorf("the broker has not taken up %s within --wait; see 'credctl status --failing': %w", t.To, err)
		}
	}
}

func (t *try) credentialRef() *pb.Ref { return wire.Message(ref.Ref{Name: t.credential.Name}) }

// awaitCredential waits until the Credential in force is the one that the checks went by.
func (t *try) awaitCredential(ctx context.Context) error {
	return t.await(ctx, func(ctx context.Context) error {
		reply, err := t.Broker.ShowCredential(ctx, &pb.ShowCredentialRequest{Ref: t.credentialRef()})
		if err == nil && reply.GetDocument() != t.document {
			return errNotYet
		}
		return err
	})
}

// verify has the broker try exactly one write of the root at the cloud.
func (t *try) verify(ctx context.Context, stamp adoption.Stamp) error {
	if err := t.awaitCredential(ctx); err != nil {
		return err
	}
	var reply *pb.ProbeResponse
	err := t.await(ctx, func(ctx context.Context) (err error) {
		reply, err = t.Broker.Probe(ctx, &pb.ProbeRequest{Ref: t.credentialRef(), Stamp: stamp.Value, Next: stamp.IsNext})
		return err
	})
	kept := t.From.String() + " is unchanged"
	if stamp.IsNext {
		kept += ", and the earlier root stays in force"
	}
	switch {
	case err != nil:
		return err
	case reply.GetReason() == string(fault.UpstreamRefused):
		return fmt.Errorf("%w: %s; %s", errCloudRefused, reply.GetDetail(), kept)
	case !reply.GetOk():
		return fmt.Errorf("the broker could not verify the key: %s: %s; %s", reply.GetReason(), reply.GetDetail(), kept)
	case reply.GetSuspended():
		return t.refuse("suspended", "the Credential %s is suspended, so its placeholder would not work; resume it first",
			t.credential.Name)
	case !reply.GetVerified():
		return t.refuse("no-probe", "the broker cannot verify the key: %s", strings.Join(reply.GetWarnings(), "; "))
	}
	return nil
}

func (t *try) placeholder(ctx context.Context, stamp adoption.Stamp) (fields map[string]string, _ error) {
	fetch := func(ctx context.Context) error {
		reply, err := t.Broker.GetPlaceholder(ctx, &pb.GetPlaceholderRequest{Ref: t.credentialRef(), Stamp: stamp.Value})
		fields = reply.GetFields()
		return err
	}
	err := t.await(ctx, fetch)
	return fields, err
}

// CheckVerbs fails unless the caller is an Operator with all that adoption needs.
func (a *Adopter) CheckVerbs(ctx context.Context) error {
	reply, err := a.Broker.WhoAmI(ctx, &pb.WhoAmIRequest{})
	if err != nil {
		return err
	}
	for _, verb := range []string{config.VerbRead, config.VerbPlaceholder} {
		if !slices.Contains(reply.GetVerbs(), verb) {
			return fmt.Errorf("%w: %s needs an Operator with the verb %s", client.ErrDenied, reply.GetSubject(), verb)
		}
	}
	return nil
}
