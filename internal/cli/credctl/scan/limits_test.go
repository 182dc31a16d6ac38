package scan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/cli/credctl/scan"
	"github.com/credbroker/credbroker/internal/testing/parsetest"
)

// What was too dense to examine must not pass for clean.
func TestDenseTextIsAnError(t *testing.T) {
	dense := parsetest.DenseYAML["flow keys"]
	for text, want := range map[string]string{
		dense.Text(600_000):                "limit is 500000 nodes",
		"a: '" + dense.Text(200_000) + "'": "limit is 100000 nodes",
		parsetest.Shape{Start: "MIME-Version: 1.0\n", Item: "@: a\n"}.Text(100_000): "MIME headers over the limit",
	} {
		if _, err := scan.Read("data.txt", strings.NewReader(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}
