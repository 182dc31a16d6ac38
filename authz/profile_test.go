package authz

import (
	"testing"

	"github.com/credbroker/credbroker/internal/config"
)

func TestFailingAProfilesConditionLeavesACallerOnlyRelayed(t *testing.T) {
	var report config.Report
	doc := config.ParseResource("credbroker", "Credential", "acme", map[string]any{
		"from":      map[string]any{"envRef": map[string]any{"name": "MACHINE_ACME"}},
		"endpoints": []any{"https://ec2.eu-central-1.amazonaws.com"},
		"aws":       map[string]any{"roleARN": "arn:aws:iam::111122223333:role/acme"},
		"callers": []any{
			map[string]any{"issuer": "cluster", "subject": "csi", "profile": "csi", "podBound": true},
			map[string]any{"issuer": "cluster", "subject": "*"},
		},
	}, &report).Credentials[0]
	for subject, want := range map[string]bool{"csi": true, "other": false} {
		if got := (Caller{issuer: "cluster", subject: subject}).OnlyRelayed(doc); got != want {
			t.Errorf("%s: OnlyRelayed is %v; the document's problems are %v", subject, got, report.All())
		}
	}
}
