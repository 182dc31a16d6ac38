package store_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// The drivers are large, and credctl imports this package for its types.
func TestOnlyTheServerLinksTheDrivers(t *testing.T) {
	const module = "github.com/credbroker/credbroker/"
	for name, want := range map[string]bool{
		"cmd/credbroker": true, "cmd/credctl": false, "cmd/credbroker-agent": false, "broker": false, "server": false,
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+name).Output()
		must(t, err)
		imports := strings.Fields(string(out))
		for _, driver := range []string{"modernc.org/sqlite", "github.com/jackc/pgx"} {
			got := slices.ContainsFunc(imports, func(path string) bool { return strings.HasPrefix(path, driver) })
			if got != want {
				t.Errorf("%s links %s: %v, want %v", name, driver, got, want)
			}
		}
	}
}
