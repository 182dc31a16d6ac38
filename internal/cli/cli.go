// Package cli holds what the programs' command lines share: environment variables for flags,
// exit statuses, logging, and the flags that connect to the broker.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/credbroker/credbroker/internal/text/printable"
	"github.com/credbroker/credbroker/internal/version"
)

// The exit statuses other than 0.
const (
	Failed  = 1
	Invalid = 2
	Denied  = 3
)

// An Exit is an error with an exit status. With no Err, nothing is printed.
type Exit struct {
	Status int
	Err    error
}

func (e Exit) Error() string { return fmt.Sprint(e.Err) }

func (e Exit) Unwrap() error { return e.Err }

// Usagef returns an error for bad usage or invalid input.
func Usagef(format string, args ...any) error { return Exit{Invalid, fmt.Errorf(format, args...)} }

// Run executes a program, and returns its exit status.
func Run(root *cobra.Command) int {
	root.Version = version.String()
	root.SilenceUsage, root.SilenceErrors = true, true
	// A usage template would bring in text/template, and the linker would then keep every exported method.
	printUsage := root.UsageFunc()
	root.SetUsageFunc(func(cmd *cobra.Command) error {
		err := printUsage(cmd)
		cmd.Print("\nEvery flag has a variable: --some-flag is CREDBROKER_SOME_FLAG. The flag wins.\n")
		return err
	})
	root.AddCommand(&cobra.Command{
		Use: "version", Short: "Print the release", Args: cobra.NoArgs, Example: "  " + root.Name() + " version",
		Run: func(cmd *cobra.Command, _ []string) {
			_, _ = fmt.Fprintln(cmd.OutOrStdout(), root.Name(), root.Version)
		},
	})
	parsed := false // An error that comes before the flags are parsed is a usage error.
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := flagsFromEnvironment(cmd.Flags())
		if err == nil {
			err = cmd.ValidateRequiredFlags()
		}
		parsed = err == nil
		return err
	}

	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[Exit](err)
	if !parsed {
		exit = Exit{Invalid, fmt.Errorf("%w\nRun '%s --help' for usage", err, cmd.CommandPath())}
	} else if !ok {
		exit = Exit{Failed, err}
	}
	if exit.Err != nil {
		prefix := root.Name() + ": "
		for line := range strings.SplitSeq(exit.Error(), "\n") {
			root.PrintErrln(prefix + printable.Escape(strings.ReplaceAll(line, "\t", "  ")))
			prefix = ""
		}
	}
	return exit.Status
}

// NoVariable is the annotation of a flag that is not set from the environment, since its variable is another program's.
const NoVariable = "no-variable"

// flagsFromEnvironment sets each flag that was not given from its CREDBROKER_ variable.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		name := "CREDBROKER_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(name))
		if value == "" || f.Changed || f.Name == "help" || f.Name == "version" || f.Annotations[NoVariable] != nil {
			return
		}
		if err := flags.Set(f.Name, value); err != nil { // err quotes the value, so it is not shown.
			errs = append(errs, fmt.Errorf("%s is not a valid value for --%s (%s)", name, f.Name, f.Value.Type()))
		}
	})
	return errors.Join(errs...)
}
