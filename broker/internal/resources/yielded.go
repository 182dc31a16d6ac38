package resources

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/broker/internal/templates"
)

const (
	// countEvery is the least time between two writes of a template's counts, which change with every tenant.
	countEvery = 3 * time.Second
	// mostNamed is how many bad Secrets a condition names.
	mostNamed = 3
)

// updateYielded sets a template's condition Yielded, and reports whether that has settled.
func (a *assessment) updateYielded() (settled bool) {
	summary, isKnown := a.reporter.templates.Summary(a.resource.parsed.Set.Templates[0])
	if !isKnown {
		return false
	}
	next := yieldedCondition(summary)
	old := meta.FindStatusCondition(a.status.Conditions, "Yielded")
	if old != nil && old.ObservedGeneration == a.resource.generation &&
		old.Reason == next.Reason && old.Message == next.Message {
		return true
	}
	// Replicas that see different Secrets must not correct each other without pause.
	v := &a.resource.verification
	if v.hasBeenSilentFor(countEvery) && v.maySay(next.Message) {
		a.set("Yielded", next)
	}
	return false
}

func yieldedCondition(s templates.Summary) metav1.Condition {
	message := fmt.Sprintf("%d good, %d bad", s.Good, len(s.Bad))
	if s.Overridden > 0 {
		message += fmt.Sprintf(", %d overridden by a written Credential", s.Overridden)
	}
	if s.Failure != "" {
		return condition(metav1.ConditionFalse, "CannotList", message+" when last seen; "+s.Failure)
	}
	if len(s.Bad) == 0 {
		return condition(metav1.ConditionTrue, "AllGood", message)
	}
	for _, bad := range s.Bad[:min(len(s.Bad), mostNamed)] {
		message += "; " + bad.Cause
	}
	if len(s.Bad) > mostNamed {
		message += "; 'credctl status' shows the rest"
	}
	return condition(metav1.ConditionFalse, "BadSecrets", message)
}
