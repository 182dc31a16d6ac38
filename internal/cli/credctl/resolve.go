package credctl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/providerspec"
	"github.com/credbroker/credbroker/internal/providerspec/resolve"
	"github.com/credbroker/credbroker/internal/providerspec/resolve/verdict"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A specChecker says what becomes of a provider spec. Its error ends the run.
type specChecker func(ctx context.Context, spec []byte) (*pb.ExplainProviderSpecResponse, error)

type resolveFlags struct {
	files                               []string
	issuer, subject, preset, kubeconfig string
	credential                          string
	dryRun, intercept                   bool
}

// check refuses flags that do not fit together, and makes one of the two ways to ask about interception.
func (s *resolveFlags) check(configDir string) error {
	switch {
	case s.preset != "" && s.preset != "machine-controller" && s.preset != "intercept":
		return cli.Usagef("--preset must be machine-controller or intercept; the others have no provider spec")
	case (s.issuer == "") != (s.subject == ""), configDir != "" && s.subject == "":
		return cli.Usagef("give --issuer and --subject together; --config needs them")
	case s.credential != "" && s.preset == "" && !s.intercept:
		return cli.Usagef("--credential is for a controller behind the agent; give --intercept or --preset too")
	}
	if s.intercept || s.preset == "intercept" {
		s.intercept, s.preset = true, "intercept"
	}
	return nil
}

func resolveCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resolve -f MANIFEST", Short: "Say which credential each Machine would get, or which field is in the way",
		Args: cobra.NoArgs,
		Long: `Say which credential each Machine, MachineSet or MachineDeployment would get, or
which field is in the way. It prints no secret, and no value from a spec.

As a controller, it mints. With --subject it mints nothing, and needs the verb read,
or else --config. A reference is looked up in --kubeconfig, or among the Secrets and
ConfigMaps in the files.

Exit status: 3 if any is refused, else 2 if any is invalid, else 1 if any could not be checked.`,
		Example: `  credctl resolve -f machinedeployment.yaml
  kubectl --kubeconfig acme get machines,machinedeployments -A -o yaml |
    credctl resolve -f - --kubeconfig acme --intercept \
      --issuer platform --subject system:serviceaccount:cluster-acme:machine-controller`,
	}
	var s resolveFlags
	f := cmd.Flags()
	f.StringArrayVarP(&s.files, "file", "f", nil,
		"a `MANIFEST` in YAML or JSON, or - for standard input; may be repeated (required)")
	_ = cmd.MarkFlagRequired("file")
	f.StringVar(&s.subject, "subject", "", "decide for this `SUBJECT`, not for yourself")
	f.StringVar(&s.issuer, "issuer", "", "the `NAME` of that subject's Issuer document")
	f.StringVar(&s.preset, "preset", "",
		"predict what an unmodified controller behind the agent would do; `PRESET` is machine-controller or intercept")
	f.BoolVar(&s.intercept, "intercept", false, "predict that for an intercepting agent, as --preset intercept does")
	f.StringVar(&s.credential, "credential", "",
		"the `NAME` of the Credential that the controller behind the agent uses; this flag has no variable")
	f.Lookup("credential").Annotations = map[string][]string{cli.NoVariable: {}} // CREDBROKER_CREDENTIAL is the agent's.
	f.StringVar(&s.kubeconfig, "kubeconfig", "", "the `FILE` for the tenant's cluster, to look references up in")
	f.BoolVar(&s.dryRun, "dry-run", false, "mint nothing")
	local, out := documentFlags(cmd), outputFlag(cmd)
	local.configFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := s.check(local.dir); err != nil {
			return err
		}
		objects, err := readMachines(cmd, s.files)
		if err != nil {
			return err
		}
		objects.asController = s.preset != ""
		if s.kubeconfig != "" {
			objects.cluster, err = kube.Connect(s.kubeconfig)
			if err != nil {
				return cli.Exit{Status: cli.Invalid, Err: err}
			}
		}
		if local.dir == "" {
			return r.call(cmd, func(_ context.Context, c connection) error {
				return resolveAll(cmd, objects, s.online(c), r.timeout, out)
			})
		}
		decide, err := s.offline(cmd, local)
		if err != nil {
			return err
		}
		return resolveAll(cmd, objects, decide, r.timeout, out)
	}
	return cmd
}

func (s *resolveFlags) offline(cmd *cobra.Command, local *documents) (specChecker, error) {
	_, policy, err := local.load(cmd)
	if err != nil {
		return nil, err
	}
	caller, err := policy.Suppose(s.issuer, s.subject)
	if err != nil {
		return nil, cli.Exit{Status: cli.Invalid, Err: err}
	}
	return func(_ context.Context, spec []byte) (*pb.ExplainProviderSpecResponse, error) {
		return verdict.Of(resolve.Decide(resolve.Question{
			Policy: policy, Caller: caller, Spec: spec,
			Unmodified: s.preset != "", Intercepted: s.intercept, Only: s.credential,
		})), nil
	}, nil
}

func (s *resolveFlags) online(c connection) specChecker {
	return func(ctx context.Context, spec []byte) (*pb.ExplainProviderSpecResponse, error) {
		if s.dryRun || s.subject != "" || s.preset != "" {
			reply, err := c.ExplainProviderSpec(ctx, &pb.ExplainProviderSpecRequest{
				ProviderSpec: string(spec), Issuer: utf8(s.issuer), Subject: utf8(s.subject),
				UnmodifiedController: s.preset != "", Intercepted: s.intercept, Credential: utf8(s.credential),
			})
			if err == nil && s.intercept && !reply.GetIntercepted() {
				return nil, errors.New("this broker is too old to predict interception; upgrade it, or use --config")
			}
			return reply, err
		}
		reply, err := pb.NewCredentialServiceClient(c.Conn()).ResolveProviderSpec(ctx,
			&pb.ResolveProviderSpecRequest{ProviderSpec: string(spec)})
		if failure, ok := errors.AsType[*client.Error](err); ok && failure.Reason != "" &&
			failure.Reason != string(fault.Unauthenticated) {
			return refusal(&fault.Error{
				Reason: fault.Reason(failure.Reason), Field: failure.Field,
				Message: failure.Message,
			}), nil
		}
		return &pb.ExplainProviderSpecResponse{
			Outcome: reply.GetOutcome(), Credential: reply.GetCredentialName(),
			Endpoint: reply.GetEndpoint(),
		}, err
	}
}

func refusal(err error) *pb.ExplainProviderSpecResponse {
	return verdict.Of(resolve.Plan{Denial: fault.From(err)})
}

func (t *tenantsObjects) check(
	ctx context.Context, m machine, decide specChecker,
) (*pb.ExplainProviderSpecResponse, error) {
	if m.err != nil {
		return refusal(fault.New(fault.InvalidRequest, "%v", m.err)), nil //nolint:nilerr // That is this object's verdict.
	}
	spec, err := providerspec.Parse(m.spec)
	if err != nil {
		return refusal(err), nil
	}
	lookUp := func(r providerspec.Reference) (string, error) { return t.lookUp(ctx, r) }
	var notes []string
	if t.asController {
		notes, err = spec.InlineAsController(lookUp)
	} else {
		err = spec.Inline(lookUp)
	}
	if err != nil {
		return refusal(err), nil
	}
	v, err := decide(ctx, spec.JSON())
	if err != nil {
		return nil, err
	}
	v.Notes = append(v.Notes, notes...)
	return v, nil
}

// A machineVerdict is one row of the output.
type machineVerdict struct {
	Place      string   `json:"place"`
	Kind       string   `json:"kind"`
	Namespace  string   `json:"namespace"`
	Name       string   `json:"name"`
	Verdict    string   `json:"verdict"`
	Credential string   `json:"credential"`
	Endpoint   string   `json:"endpoint"`
	Reason     string   `json:"reason"`
	Field      string   `json:"field"`
	Message    string   `json:"message"`
	Notes      []string `json:"notes"`
}

func describeVerdict(m machine, v *pb.ExplainProviderSpecResponse) (_ machineVerdict, status int) {
	word := map[pb.SpecOutcome]string{
		pb.SpecOutcome_SPEC_OUTCOME_ISSUED: "allowed", pb.SpecOutcome_SPEC_OUTCOME_RELAYED: "relayed",
		pb.SpecOutcome_SPEC_OUTCOME_TENANTS_OWN: "tenant's own",
	}[v.GetOutcome()]
	switch reason := fault.Reason(v.GetReason()); {
	case word != "":
	case reason == fault.InvalidRequest:
		word, status = "invalid", cli.Invalid
	case reason.Denial() && reason != fault.RateLimited:
		word, status = "denied", cli.Denied
	default:
		word, status = "not checked", cli.Failed
	}
	return machineVerdict{
		m.place, m.Kind, m.Namespace, m.Name, word, v.GetCredential(), v.GetEndpoint(), v.GetReason(), v.GetField(),
		v.GetMessage(), append([]string{}, v.GetNotes()...),
	}, status
}

func resolveAll(
	cmd *cobra.Command, objects *tenantsObjects, decide specChecker, timeout time.Duration, out output,
) error {
	rows := []machineVerdict{}
	worst, known := 0, map[string]*pb.ExplainProviderSpecResponse{} // The Machines of one set have one spec.
	t := table{{"OBJECT", "VERDICT", "CREDENTIAL", "DETAIL"}}
	for _, m := range objects.machines {
		v := known[string(m.spec)]
		if v == nil || m.err != nil {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			var err error
			v, err = objects.check(ctx, m, decide)
			cancel()
			if err != nil {
				return err
			}
			known[string(m.spec)] = v
		}
		row, status := describeVerdict(m, v)
		rows, worst = append(rows, row), max(worst, status)
		detail := cmp.Or(row.Endpoint, "passes through unchanged")
		if row.Reason != "" {
			detail = row.Reason + ": " + row.Message
		}
		t.row(m.Kind+" "+strings.TrimPrefix(m.Namespace+"/"+cmp.Or(m.Name, m.place), "/"), row.Verdict, row.Credential,
			strings.Join(append([]string{detail}, row.Notes...), "; "))
	}
	var err error
	if out.is("json") {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		err = encoder.Encode(map[string]any{"verdicts": rows})
	} else {
		err = t.print(cmd)
	}
	if err != nil || worst == 0 {
		return err
	}
	return cli.Exit{Status: worst}
}
