//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A meter logs a program's relayed calls, from the audit log. docs/sizing.md is made from what it says.
type meter struct {
	*world
	// counted is how much of the audit log earlier steps have taken.
	counted int
}

// count logs the calls since the last step, with the size of their audit lines, and any other lines.
func (m *meter) count(step string) {
	m.t.Helper()
	text := m.auditLog()[m.counted:]
	text = text[:strings.LastIndex(text, "\n")+1] // The broker may be in the middle of a line.
	m.counted += len(text)

	calls, size := 0, 0
	operations, others := map[string]int{}, map[string]int{}
	for line := range strings.Lines(text) {
		switch entry := ParseAudit(m.t, line)[0]; entry.Action {
		case "Relay":
			calls++
			operations[entry.Operation]++
			size += len(line)
		case "RelayReply":
			size += len(line)
		default:
			others[entry.Action]++
		}
	}
	m.t.Logf("calls %s: %d, in %d bytes of audit log: %s; other lines, in %d bytes: %s",
		step, calls, size, tally(operations), len(text)-size, tally(others))
}

// rest leaves the program alone for the time that 'make acceptance' was given as REST, if any.
func (m *meter) rest(with string) {
	m.t.Helper()
	setting := os.Getenv("E2E_REST")
	if setting == "" {
		return
	}
	spell, err := time.ParseDuration(setting)
	if err != nil {
		m.t.Fatalf("REST must be a duration, such as 10m: %v", err)
	}
	time.Sleep(spell)
	m.count(fmt.Sprintf("in %v of rest with %s", spell, with))
}

func tally(counts map[string]int) string {
	var items []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprint(counts[name], " ", name))
	}
	return "[" + strings.Join(items, ", ") + "]"
}
