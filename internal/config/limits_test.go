package config

import (
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

func TestOneDocumentCannotFloodTheReport(t *testing.T) {
	const credential = "apiVersion: credbroker.io/v1\nkind: Credential\nmetadata: {name: a}\nspec:\n"
	for _, shape := range []parsetest.Shape{
		{Start: "[", Item: "a,", End: "]"},
		{Start: credential, Item: "  k@: a\n"},
		{Start: credential + "  callers: [", Item: "{},", End: "]"},
	} {
		var report Report
		parse(input{path: "f"}, []byte(shape.Text(50_000)), &report)
		if all := report.All(); len(all) > maxFileErrors+1 || !strings.Contains(all[len(all)-1].Message, "over 1000 errors") {
			t.Errorf("%q: %d problems, of which the last is %v", shape, len(all), all[len(all)-1])
		}
	}
}

func TestAnObjectHasALimitOfFields(t *testing.T) {
	var report Report
	parse(input{path: "f"}, []byte(parsetest.Shape{Item: "k@: a\n"}.Text(100_000)), &report)
	if err := report.Err(); err == nil || !strings.Contains(err.Error(), "limit of 10000 fields") {
		t.Errorf("%.200v", err)
	}
}

func TestJSONInAStringStopsAtALimitOfNodes(t *testing.T) {
	shape := parsetest.Shape{
		Start: "apiVersion: credbroker.io/v1\nkind: Credential\nmetadata: {name: a}\nspec:\n  aws:\n    policy: '[", Item: "0,", End: "0]'",
	}
	var report Report
	parse(input{path: "f"}, []byte(shape.Text(1<<20)), &report)
	if err := report.Err(); err == nil || !strings.Contains(err.Error(), "spec.aws.policy: has too many keys") {
		t.Error(err)
	}
}
