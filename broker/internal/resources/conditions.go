package resources

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const maxMessage = 4000

type status struct {
	Conditions []metav1.Condition `json:"conditions"`
	// RootVersion is the root that Verified speaks of. It leaves out what could be guessed.
	RootVersion string `json:"rootVersion"`
}

func statusOf(o *kube.Object) status {
	var s status
	if fields, ok := o.Object["status"].(map[string]any); ok {
		text, _ := json.Marshal(fields) // It came from JSON.
		_ = json.Unmarshal(text, &s)    // What cannot be read is written anew.
	}
	return s
}

// An assessment works out what one resource's status should be.
type assessment struct {
	reporter *Reporter
	state    *snapshot.State
	resource *resource

	status  status
	changed bool // whether status now differs from the API server's
}

func (a *assessment) set(conditionType string, c metav1.Condition) {
	c.Type, c.ObservedGeneration = conditionType, a.resource.generation
	changed := meta.SetStatusCondition(&a.status.Conditions, c)
	a.changed = a.changed || changed
}

// update corrects the status. It reports whether that has settled, so that time alone will not change it.
func (a *assessment) update(ctx context.Context) (settled bool) {
	r := a.resource
	found := &a.state.Found(r.parsed).Report
	if errs := found.Errors(); len(errs) > 0 {
		a.set("Accepted", condition(metav1.ConditionFalse, "Invalid", inWords(errs)))
		if r.kind == "Credential" {
			a.set("Verified", condition(metav1.ConditionFalse, "Invalid", ""))
		}
		if r.kind == config.TemplateKind {
			a.set("Yielded", condition(metav1.ConditionFalse, "Invalid", ""))
		}
		return true
	}
	a.set("Accepted", condition(metav1.ConditionTrue, "Valid", inWords(found.Warnings())))
	if r.kind == config.TemplateKind {
		return a.updateYielded()
	}
	if r.kind != "Credential" {
		return true
	}

	e := a.state.Entry(r.name)
	due, k := &a.reporter.mirror.due, r.key // The listeners outlive this assessment, and must not keep its State.
	markDue := func() { due.add(k) }
	e.Root.OnChange(markDue)
	e.Health.OnVerdict(markDue)
	settled = a.updateVerified(ctx, e)
	if settled && !e.Root.Watched() && e.Doc.Spec.From.Ambient == nil {
		r.recheck.schedule(e.Root.Last().Version, markDue)
	}
	return settled
}

// updateVerified never settles on a failure, since a RoleBinding or the cloud may end that with no signal.
func (a *assessment) updateVerified(ctx context.Context, e *snapshot.Entry) (settled bool) {
	version, err := e.Root.Version(ctx)
	if ctx.Err() != nil || err != nil && fault.From(err).RetryAfter > 0 { // The API server is unavailable.
		return false
	}
	old := meta.FindStatusCondition(a.status.Conditions, "Verified")
	ofThisGeneration := old != nil && old.ObservedGeneration == a.resource.generation && old.Reason != "Invalid"
	wasTrue := old != nil && old.Status == metav1.ConditionTrue
	upToDate := ofThisGeneration && a.status.RootVersion == version.String()

	var next metav1.Condition
	switch {
	case err != nil:
		next = failedCondition(fault.From(err))
	case !e.CanVerify():
		next = condition(metav1.ConditionUnknown, "NoProbe", snapshot.NotProbed)
	case wasTrue && upToDate && trustsOtherReplicas(e):
		return true
	default:
		next = a.conditionByTrial(e, version, wasTrue, upToDate)
	}
	if next.Status == "" {
		return false
	}
	settled = upToDate && isFinal(old, next)
	// Replicas that see different roots, as in a rollout, must not correct each other without pause.
	maySay := a.resource.verification.maySay(fmt.Sprint(version, next.Reason))
	if !maySay && ofThisGeneration {
		return settled
	}
	if a.status.RootVersion != version.String() {
		a.status.RootVersion, a.changed = version.String(), true
	}
	a.set("Verified", next)
	return settled
}

// isFinal reports whether a condition is written already, and can change only with the document or its root.
func isFinal(old *metav1.Condition, next metav1.Condition) bool {
	written := old.Status == next.Status && old.Reason == next.Reason && old.Message == next.Message
	return written && (next.Status == metav1.ConditionTrue || next.Reason == "NoProbe")
}

// trustsOtherReplicas reports whether another replica's success with a root of the same shown version can
// stand for this one's: that version covers the whole root, and this replica has not tried it. So a Credential
// is minted for about once. Each replica tries a password for itself, since a status cannot name one.
func trustsOtherReplicas(e *snapshot.Entry) bool {
	last := e.Root.Last()
	return !last.Guessable && e.Health.Verdict().RootVersion != last.Version
}

// conditionByTrial returns the zero Condition to leave Verified as it is.
// upToDate says that it was written for this generation, and for the shown part of this version.
func (a *assessment) conditionByTrial(
	e *snapshot.Entry, version root.Version, wasTrue, upToDate bool,
) metav1.Condition {
	earlier := e.Health.Verdict()
	rootChanged := !earlier.At.IsZero() && earlier.RootVersion != version
	outdated := !upToDate || rootChanged
	latest, ok := a.verdictOrTrial(e, version, wasTrue && !outdated)
	prober, isProber := e.Minter.(provider.Prober)
	switch {
	case !ok && wasTrue && outdated:
		return condition(metav1.ConditionUnknown, "Verifying", "the Credential or its root has changed, and is being tried")
	case !ok:
		return metav1.Condition{}
	case latest.Failure != nil:
		return failedCondition(latest.Failure)
	case isProber:
		call := prober.ProbeMethod() + " " + prober.ProbeURL()
		return condition(metav1.ConditionTrue, "Probed", "the API accepted the token for "+call)
	default:
		return condition(metav1.ConditionTrue, "Minted", "the cloud granted a session")
	}
}

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Status: status, Reason: reason, Message: printable.Clip(message, maxMessage)}
}

func failedCondition(failure *fault.Error) metav1.Condition {
	return condition(metav1.ConditionFalse, string(failure.Reason), failure.Cause())
}

func inWords(problems []config.Problem) string {
	var all []string
	for _, p := range problems {
		all = append(all, p.Field+": "+p.Message)
	}
	return strings.Join(all, "; ")
}
