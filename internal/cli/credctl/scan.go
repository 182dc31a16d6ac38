package credctl

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
)

func scanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "scan [FILE|DIR|-]...", Short: "Find raw secrets in manifests and boot data, and move them into Secrets",
		Long: `Find raw secrets in Cluster API and machine-controller manifests, cloud-config, Ignition
and plain files, also inside base64, gzip and data URLs. It prints where each one is,
and never its value. It needs no broker. With no argument it reads standard input.

Exit status: 0 no secret, or none left after --fix; 1 failed; 2 input that cannot be
read; 3 a secret was found.`,
		Example: `  credctl scan clusters/
  clusterctl generate cluster acme | credctl scan -o json
  credctl scan --fix cluster.yaml`,
	}
	out := outputFlag(cmd)
	fix := cmd.Flags().Bool("fix", false,
		"move secrets from each NAME.yaml to a private NAME.secrets.yaml, and leave references")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			paths = []string{"-"}
		}
		if *fix && slices.Contains(paths, "-") {
			return cli.Usagef("--fix changes files, so it cannot take standard input; name a file or a directory")
		}
		run := scanRun{cmd: cmd, fix: *fix, Findings: []scan.Finding{}, Skipped: []string{}, Errors: []string{}}
		for _, path := range paths {
			if info, err := os.Stat(path); path != "-" && err == nil && info.IsDir() {
				run.directory(path)
			} else {
				run.record(run.file(path))
			}
		}
		return run.finish(out)
	}
	return cmd
}

// A scanRun gathers the results of all files. It is also the JSON output.
type scanRun struct {
	Findings []scan.Finding `json:"findings"`
	Files    int            `json:"files"` // how many files were examined in full
	Skipped  []string       `json:"skipped"`
	Errors   []string       `json:"errors"`

	cmd    *cobra.Command
	fix    bool
	failed bool // Something other than the input was at fault.
}

// file scans one file, or standard input for "-", and keeps the findings.
func (r *scanRun) file(path string) (err error) {
	var findings []scan.Finding
	switch {
	case path == "-":
		findings, err = scan.Read("standard input", r.cmd.InOrStdin())
	case r.fix:
		findings, err = scan.Fix(path)
	default:
		var f *os.File
		f, err = os.Open(path) //nolint:gosec // Paths come from the operator.
		if err != nil {
			return err
		}
		defer f.Close()
		findings, err = scan.Read(path, f)
	}
	r.Findings = append(r.Findings, findings...)
	if err == nil {
		r.Files++
	} else if _, ok := errors.AsType[scan.InputError](err); !ok {
		r.failed = true
	}
	return err
}

func (r *scanRun) record(err error) {
	if err != nil {
		r.Errors = append(r.Errors, err.Error())
	}
}

// directory scans every file under root. It skips a file that is not text or does not parse,
// but a file that the operating system refuses to read is an error.
func (r *scanRun) directory(root string) {
	before := r.Files
	// With the separator, a root that is a link is followed.
	r.record(filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			r.record(err)
		case entry.IsDir() && entry.Name() == ".git":
			r.Skipped = append(r.Skipped, path+" is git's own")
			return fs.SkipDir
		case entry.Type().IsRegular():
			err := r.file(path)
			_, refused := errors.AsType[*fs.PathError](err)
			if _, unreadable := errors.AsType[scan.InputError](err); unreadable && !refused {
				r.Skipped = append(r.Skipped, err.Error())
			} else {
				r.record(err)
			}
		case !entry.IsDir():
			r.Skipped = append(r.Skipped, path+" is a link or a special file; name it to scan it")
		}
		return nil
	}))
	if r.Files == before {
		r.record(fmt.Errorf("%s has no file that could be scanned in full", root))
	}
}

// finish prints the results, and chooses the exit status.
func (r *scanRun) finish(out output) error {
	var t table
	moved := 0
	for _, f := range r.Findings {
		row := []string{fmt.Sprintf("%s:%d", f.File, f.Line), f.Field, f.What}
		if f.MovedTo != "" {
			row = append(row, "moved to "+f.MovedTo)
			moved++
		} else if r.fix {
			row = append(row, "not moved: "+f.NotMoved)
		}
		t.row(row...)
	}
	var err error
	if out.is("json") {
		encoder := json.NewEncoder(r.cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		err = encoder.Encode(r)
	} else {
		err = t.print(r.cmd)
	}
	for _, why := range r.Skipped {
		note(r.cmd, "skipped: %s", why)
	}
	note(r.cmd, "Files scanned: %d, skipped: %d, errors: %d. Secrets found: %d.",
		r.Files, len(r.Skipped), len(r.Errors), len(r.Findings))
	if moved > 0 {
		note(r.cmd, "Moved: %d. Apply the Secrets first, and keep them out of version control. "+
			"Rotate any that was ever committed.", moved)
	}
	for _, problem := range r.Errors {
		note(r.cmd, "credctl: %s", problem)
	}
	switch {
	case err != nil || r.failed:
		return cli.Exit{Status: cli.Failed, Err: err}
	case len(r.Errors) > 0:
		return cli.Exit{Status: cli.Invalid}
	case moved < len(r.Findings):
		return cli.Exit{Status: cli.Denied}
	}
	return nil
}
