package credctl

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/exposure"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/text/printable"
)

func exposureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exposure --roots-namespace NAMESPACE [--kubeconfig FILE]...",
		Short: "Find copies of the roots in clusters, and pods that still hold one",
		Long: `Find copies of the roots in Secrets, ConfigMaps, pods, workloads and the platforms' own
resources, also inside base64, gzip and other encodings, and pods that started before their
root was swapped for a placeholder. It prints where each one is, and never a value.
It needs no broker. The first kubeconfig is that of the cluster which has the roots.

Exit status: 0 clean, but for any --accept-unread; 1 nothing was found, but something
could not be read; 2 bad usage, or no root to look for; 3 a copy or a stale pod was found.`,
		Example: `  credctl exposure --roots-namespace credbroker-roots
  credctl exposure --roots-namespace credbroker-roots --kubeconfig seed --kubeconfig tenant -o json`,
		Args: cobra.NoArgs,
	}
	var search exposure.Search
	out := outputFlag(cmd)
	f := cmd.Flags()
	f.StringVar(&search.RootsNamespace, "roots-namespace", "", "the `NAMESPACE` of the roots' Secrets (required)")
	_ = cmd.MarkFlagRequired("roots-namespace")
	kubeconfigs := f.StringArray("kubeconfig", nil, "a kubeconfig `FILE`, once for each cluster (default: as kubectl)")
	f.StringSliceVar(&search.Kinds, "kind", nil, "another kind to search, as `RESOURCE.GROUP` or *.GROUP; may be repeated")
	f.StringSliceVar(&search.RootTypes, "type", nil,
		"another `TYPE` that the roots' Secrets have, besides credbroker.io/credential; may be repeated")
	f.StringSliceVar(&search.Accept, "accept-unread", nil,
		"objects whose unreadable values, such as archives, do not fail the run, as `NAMESPACE/NAME` with any *")
	timeout := f.Duration("timeout", 2*time.Minute, "how long one page of a list may take")

	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		switch {
		case !ref.IsName(search.RootsNamespace):
			return cli.Usagef("--roots-namespace needs a name of %s", ref.NameRule)
		case slices.ContainsFunc(search.Kinds, func(kind string) bool { return !exposure.IsKind(kind) }):
			return cli.Usagef("--kind must be RESOURCE.GROUP or *.GROUP, as in ingresses.networking.k8s.io")
		case slices.Contains(*kubeconfigs, ""):
			return cli.Usagef("--kubeconfig is empty; give a file")
		case *timeout <= 0:
			return cli.Usagef("--timeout must be more than 0")
		}
		search.Clusters, err = clustersOf(*kubeconfigs, *timeout)
		if err != nil {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		var report exposureReport = &exposureTable{cmd: cmd}
		if out.is("json") {
			report = &exposureJSON{out: bufio.NewWriter(cmd.OutOrStdout())}
		}
		search.Found = report.add
		summary, err := search.Run(cmd.Context())
		if errors.Is(err, exposure.ErrNoRoots) {
			return cli.Exit{Status: cli.Invalid, Err: err}
		}
		if err != nil {
			return err
		}
		if err := report.finish(summary); err != nil {
			return err
		}
		return concludeExposure(cmd, summary)
	}
	return cmd
}

// clustersOf names each cluster by its kubeconfig's path, since many tenants' contexts have the same name.
func clustersOf(kubeconfigs []string, timeout time.Duration) (clusters []exposure.Cluster, _ error) {
	if len(kubeconfigs) == 0 {
		kubeconfigs = []string{""}
	}
	for _, path := range kubeconfigs {
		name := cmp.Or(printable.Escape(path), "default")
		client, err := kube.ConnectAsUser(path, "")
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		reader, err := kube.NewReader(client, timeout)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		clusters = append(clusters, exposure.Cluster{Name: name, Reader: reader})
	}
	return clusters, nil
}

// concludeExposure prints what is not a finding, and chooses the exit status.
func concludeExposure(cmd *cobra.Command, s exposure.Summary) error {
	for _, text := range s.Notes {
		note(cmd, "%s", text)
	}
	if more := s.NoteCount - len(s.Notes); more > 0 {
		note(cmd, "Notes that are not shown: %d.", more)
	}
	for _, unread := range s.Unread {
		note(cmd, "not read: %s %s", unread.Place, unread.Reason)
	}
	note(cmd, "Roots: %d. Objects read: %d. Copies: %d. Stale pods: %d. Not read: %d.",
		s.Roots, s.Objects, s.Copies, s.StalePods, s.UnreadCount)
	if s.StalePods > 0 {
		note(cmd, "Restart each stale pod.")
	}
	switch {
	case s.Clean:
		note(cmd, "Clean: no root was found outside its own Secret.")
		return nil
	case s.Copies+s.StalePods > 0:
		return cli.Exit{Status: cli.Denied}
	case s.UnreadCount > 0:
		return errors.New("a root may be in what was not read; for a value that you have checked, see --accept-unread")
	default:
		note(cmd, "No root was found in what was read. Values that were accepted unread: %d.", s.Accepted)
		return nil
	}
}

// An exposureReport prints findings as they come, so that its memory does not grow with them.
type exposureReport interface {
	add(exposure.Finding)
	finish(exposure.Summary) error
}

// exposureTable aligns its columns in blocks of rows.
type exposureTable struct {
	cmd  *cobra.Command
	rows table
	err  error
}

func (t *exposureTable) add(f exposure.Finding) {
	const blockSize = 1000
	if len(t.rows) > blockSize {
		t.flush()
	}
	if t.rows == nil {
		t.rows.row("CLUSTER", "KIND", "NAMESPACE", "NAME", "FIELD", "HOW", "ROOT")
	}
	how, root := f.Encoding, f.Root
	if f.What == exposure.StalePod {
		how = fmt.Sprintf("stale pod: read %s at %s", f.Via, f.Started)
	}
	if f.OtherRoots > 0 {
		root += fmt.Sprintf(" and %d more", f.OtherRoots)
	}
	t.rows.row(f.Cluster, f.Kind, f.Namespace, f.Name, f.Field, how, root)
}

func (t *exposureTable) flush() {
	t.err = cmp.Or(t.err, t.rows.print(t.cmd))
	t.rows = nil
}

func (t *exposureTable) finish(exposure.Summary) error {
	t.flush()
	return t.err
}

// exposureJSON writes one object: the findings, and then the fields of the summary.
type exposureJSON struct {
	out     *bufio.Writer // It keeps its first error for Flush.
	started bool
}

const findingsStart = "{\n  \"findings\": ["

func (j *exposureJSON) add(f exposure.Finding) {
	separator := ","
	if !j.started {
		separator, j.started = findingsStart, true
	}
	_, _ = j.out.WriteString(separator + "\n    " + indentedJSON(f, "    "))
}

func (j *exposureJSON) finish(s exposure.Summary) error {
	end := "\n  ],"
	if !j.started {
		end = findingsStart + "],"
	}
	_, _ = j.out.WriteString(end + strings.TrimPrefix(indentedJSON(s, ""), "{") + "\n")
	return j.out.Flush()
}

func indentedJSON(value any, prefix string) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent(prefix, "  ")
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It has only texts and numbers.
	return strings.TrimSpace(text.String())
}
