package credctl

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/config"
)

// documents says where a command that needs no broker finds what a broker would read.
type documents struct{ dir, secretsDir, envPrefix string }

func documentFlags(cmd *cobra.Command) *documents {
	var d documents
	cmd.Flags().StringVar(&d.envPrefix, "env-prefix", cli.DefaultEnvPrefix,
		"the broker's `PREFIX` for variables that can be a source")
	cmd.Flags().StringVar(&d.secretsDir, "secrets-dir", "",
		"a `DIR` of Secrets as NAMESPACE/NAME, for templates to yield from; only their names are read")
	return &d
}

func (d *documents) configFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&d.dir, "config", "", "a `DIR` of documents to decide by, with no broker")
}

// areGiven reports whether the documents decide, and not a broker. It says so if the user may not expect that.
func (d *documents) areGiven(cmd *cobra.Command) bool {
	if d.dir != "" && d.dir == os.Getenv("CREDBROKER_CONFIG") {
		note(cmd, "CREDBROKER_CONFIG is set, so the documents in %s decide, and no broker is asked.", d.dir)
	}
	return d.dir != ""
}

// check reads the documents, and what their templates yield. A Secret that yields nothing is reported in failed.
func (d *documents) check(cmd *cobra.Command, report, failed *config.Report) (*config.Set, *authz.Policy) {
	set, policy := broker.CheckWithSecrets(d.dir, d.secretsDir, d.envPrefix, report, failed)
	for _, t := range set.Templates {
		switch {
		case t.NeedsAPI():
			note(cmd, "CredentialTemplate %q reads labels or annotations, which need the Kubernetes API: a mounted "+
				"Secret has only a name. Ask a running broker what it yields.", t.Name)
		case d.secretsDir == "":
			note(cmd, "CredentialTemplate %q yields nothing here; give --secrets-dir, or ask a running broker.", t.Name)
		}
	}
	return set, policy
}

// load fails for documents that a broker would not start with. A bad Secret fails alone, as it does there.
func (d *documents) load(cmd *cobra.Command) (*config.Set, *authz.Policy, error) {
	var report, failed config.Report
	set, policy := d.check(cmd, &report, &failed)
	if err := report.Err(); err != nil {
		return nil, nil, cli.Exit{Status: cli.Invalid, Err: err}
	}
	if errs := failed.Errors(); len(errs) > 0 {
		note(cmd, "Some Secrets yield nothing, and 'credctl validate' lists them. The first: %s", errs[0])
	}
	return set, policy, notEmpty(set, d.dir)
}

func notEmpty(set *config.Set, dir string) error {
	if len(set.Issuers)+len(set.Credentials)+len(set.Operators)+len(set.Bootstraps)+len(set.Templates) == 0 {
		return cli.Usagef("%s holds no document; they go in .yaml, .yml or .json files", dir)
	}
	return nil
}
