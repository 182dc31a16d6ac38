package credctl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/credbroker/credbroker/internal/cli"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// A table holds rows for a terminal. Its text may come from other people, so print escapes it.
type table [][]string

func (t *table) row(cells ...string) { *t = append(*t, cells) }

// field adds a row, unless it has no value.
func (t *table) field(name, value string) {
	if value != "" {
		t.row(name, value)
	}
}

func (t table) print(cmd *cobra.Command) error {
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, row := range t {
		for i, cell := range row {
			row[i] = cmp.Or(printable.Escape(cell), "-")
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Flush reports errors.
	}
	return w.Flush()
}

// output is the format that the user chose.
type output struct{ format *string }

func outputFlag(cmd *cobra.Command, more ...string) output {
	return output{cli.Choice(cmd, "output", "o", "the format", append([]string{"table", "json"}, more...)...)}
}

func (o output) is(format string) bool { return *o.format == format }

// print writes the API's reply as JSON, or else the table.
func (o output) print(cmd *cobra.Command, reply proto.Message, t table) error {
	if !o.is("json") {
		return t.print(cmd)
	}
	text, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(reply)
	if err != nil {
		return err
	}
	var indented bytes.Buffer // protojson varies its spacing on purpose, so indent its output again.
	if err := json.Indent(&indented, text, "", "  "); err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), indented.String())
	return err
}

// when formats a time, or returns "" if there is none.
func when(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

// note tells the user something that is not the result.
func note(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln(printable.Escape(fmt.Sprintf(format, args...)))
}
