package cli

import (
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/credbroker/credbroker/client"
)

// DefaultEnvPrefix is what an envRef must begin with, unless the operator says otherwise.
const DefaultEnvPrefix = "MACHINE_"

// Choice adds a flag that takes one of the given values. The first value is the default.
func Choice(cmd *cobra.Command, name, shorthand, usage string, values ...string) *string {
	c := &choice{values[0], values}
	cmd.Flags().VarP(c, name, shorthand, usage)
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	return &c.value
}

type choice struct {
	value  string
	values []string
}

func (c *choice) String() string { return c.value }

func (c *choice) Type() string { return strings.Join(c.values, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.values, value) {
		return fmt.Errorf("choose one of %s", strings.Join(c.values, ", "))
	}
	c.value = value
	return nil
}

// Logger adds the logging flags, and returns a function to call once they are parsed.
func Logger(cmd *cobra.Command) func(io.Writer) *slog.Logger {
	level := Choice(cmd, "log-level", "", "the least that is logged", "info", "debug", "warn", "error")
	format := Choice(cmd, "log-format", "", "the format of the log on stderr", "text", "json")
	return func(w io.Writer) *slog.Logger {
		var minLevel slog.Level
		_ = minLevel.UnmarshalText([]byte(*level)) // Choice has checked it.
		options := &slog.HandlerOptions{Level: minLevel}
		if *format == "json" {
			return slog.New(slog.NewJSONHandler(w, options))
		}
		return slog.New(slog.NewTextHandler(w, options))
	}
}

// ClientFlags adds the flags that say where the broker is and who is calling.
func ClientFlags(flags *pflag.FlagSet) *client.Config {
	var c client.Config
	flags.StringVar(&c.Addr, "addr", "", "the broker's `HOST:PORT`, or several with commas between")
	flags.StringVar(&c.CAFile, "ca-file", "", "a PEM `FILE` of the CAs that vouch for the broker (default: the system's)")
	flags.StringVar(&c.ServerName, "server-name", "",
		"the `NAME` in the broker's certificate (default: the host of --addr)")
	flags.StringVar(&c.TokenFile, "token-file", "", "the `FILE` that holds the caller's JWT")
	flags.StringVar(&c.CertFile, "cert-file", "",
		"a client certificate `FILE`, which counts only if there is no --token-file")
	flags.StringVar(&c.KeyFile, "key-file", "", "the `FILE` with the client certificate's key")
	return &c
}

// ShellQuote returns text as one word of a POSIX shell.
func ShellQuote(text string) string {
	if text != "" && strings.Trim(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=:._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
