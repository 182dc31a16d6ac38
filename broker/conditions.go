package broker

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// statusesAtOnce and statusRound keep a great import from starving a newer object.
	statusesAtOnce = 4
	statusRound    = 64
	maxMessage     = 4000
	verifyAgain    = 30 * time.Second
)

type resourceStatus struct {
	Conditions []metav1.Condition `json:"conditions"`
	// RootVersion is the root that Verified speaks of. It leaves out what could be guessed.
	RootVersion string `json:"rootVersion"`
}

func statusOf(o *kube.Object) resourceStatus {
	var s resourceStatus
	if status, ok := o.Object["status"].(map[string]any); ok {
		text, _ := json.Marshal(status) // It came from JSON.
		_ = json.Unmarshal(text, &s)    // What cannot be read is written anew.
	}
	return s
}

// reportStatuses brings some resources' conditions up to date, the newest first.
// It waits for no mint. Replicas take each other's word, so a Credential is
// minted for about once. Each tries a password for itself, since a status cannot name one.
func (b *Broker) reportStatuses() {
	s, rs := b.state.Load(), b.resources
	var group errgroup.Group
	group.SetLimit(statusesAtOnce)
	started := 0
	for _, r := range slices.Backward(rs.snapshot()) {
		if started == statusRound || b.life.Err() != nil {
			break
		}
		rs.mu.Lock()
		status := rs.statuses[r.resourceKey]
		rs.mu.Unlock()
		if status.Conditions = slices.Clone(status.Conditions); s.resources[r] != nil && b.assess(s, r, &status) {
			started++
			group.Go(func() error { return b.writeStatus(r, status) })
		}
	}
	if err := group.Wait(); err != nil && b.life.Err() == nil {
		b.logger.Warn("a resource's status could not be written", "error", err)
		sleep(b.life, verifyAgain/3)
	}
}

// assess updates a status, and reports whether that changed it.
func (b *Broker) assess(s *state, r *resource, status *resourceStatus) (changed bool) {
	set := func(kind string, c metav1.Condition) {
		c.Type, c.ObservedGeneration = kind, r.generation
		changed = meta.SetStatusCondition(&status.Conditions, c) || changed
	}
	if errs := s.resources[r].Errors(); len(errs) > 0 {
		set("Accepted", condition(metav1.ConditionFalse, "Invalid", inWords(errs)))
		if r.kind == "Credential" {
			set("Verified", condition(metav1.ConditionFalse, "Invalid", ""))
		}
		return changed
	}
	set("Accepted", condition(metav1.ConditionTrue, "Valid", inWords(s.resources[r].Warnings())))
	if r.kind != "Credential" {
		return changed
	}

	version, err := b.rootVersion(r.entry)
	if err != nil && fault.From(err).RetryAfter > 0 { // The API server is away.
		return changed
	}
	old := meta.FindStatusCondition(status.Conditions, "Verified")
	current := old != nil && old.ObservedGeneration == r.generation && old.Reason != "Invalid"
	wasTrue := old != nil && old.Status == metav1.ConditionTrue
	var next metav1.Condition
	if err != nil {
		next = failedCondition(fault.From(err))
	} else {
		next = b.verifiedCondition(s, r, version, wasTrue, current && status.RootVersion == version.String())
	}
	if next.Status == "" {
		return changed
	}
	// Replicas that see different roots, as in a rollout, must not correct each other without pause.
	if !r.verification.maySay(fmt.Sprint(version, next.Reason)) && current {
		return changed
	}
	changed, status.RootVersion = changed || status.RootVersion != version.String(), version.String()
	set("Verified", next)
	return changed
}

// verifiedCondition returns the zero Condition to leave Verified as it is.
// upToDate says that it was written for this generation, and for the shown part of this version.
func (b *Broker) verifiedCondition(s *state, r *resource, version root.Version, wasTrue, upToDate bool) metav1.Condition {
	e := r.entry
	if !e.canVerify() {
		return condition(metav1.ConditionUnknown, "NoProbe", notProbed)
	}
	if wasTrue && upToDate && e.health.trustsOthers() {
		return metav1.Condition{}
	}
	earlier := e.health.latestVerdict()
	rootChanged := !earlier.at.IsZero() && earlier.rootVersion != version
	outdated := !upToDate || rootChanged
	latest, ok := b.verified(s, r, version, wasTrue && !outdated)
	prober, isProber := e.minter.(provider.Prober)
	switch {
	case !ok && wasTrue && outdated:
		return condition(metav1.ConditionUnknown, "Verifying", "the Credential or its root has changed, and is being tried")
	case !ok:
		return metav1.Condition{}
	case latest.failure != nil:
		return failedCondition(latest.failure)
	case isProber:
		return condition(metav1.ConditionTrue, "Probed", "the API accepted the token for GET "+prober.ProbeURL())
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

func (b *Broker) writeStatus(r *resource, status resourceStatus) error {
	ctx, cancel := context.WithTimeout(b.life, storeTimeout)
	defer cancel()
	// The tests keep a verdict from landing on a newer object of the same name.
	patch, err := json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": r.uid},
		{"op": "test", "path": "/metadata/generation", "value": r.generation},
		{"op": "add", "path": "/status", "value": status},
	})
	if err != nil {
		return err
	}
	_, err = b.resources.api(r.kind).Patch(ctx, r.name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) { // It has gone, or changed.
		return nil
	}
	return err
}
