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

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/printable"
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
	// RootVersion is the root that Verified speaks of.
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
// minted for about once.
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
	set := func(kind string, ok bool, reason, message string) {
		c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: printable.Clip(message, maxMessage), ObservedGeneration: r.generation}
		if ok {
			c.Status = metav1.ConditionTrue
		}
		changed = meta.SetStatusCondition(&status.Conditions, c) || changed
	}
	if errs := s.resources[r].Errors(); len(errs) > 0 {
		if set("Accepted", false, "Invalid", inWords(errs)); r.kind == "Credential" {
			set("Verified", false, "Invalid", "")
		}
		return changed
	}
	if set("Accepted", true, "Valid", inWords(s.resources[r].Warnings())); r.kind != "Credential" {
		return changed
	}

	version, err := b.rootVersion(r.entry)
	old := meta.FindStatusCondition(status.Conditions, "Verified")
	current := old != nil && old.ObservedGeneration == r.generation && old.Reason != "Invalid"
	if err != nil && fault.From(err).RetryAfter > 0 || // The API server is away.
		err == nil && current && old.Status == metav1.ConditionTrue && status.RootVersion == version.String() {
		return changed
	}
	if err == nil {
		var done bool
		if done, err = b.verified(s, r, version); !done {
			return changed
		}
	}
	// Replicas that see different roots, as in a rollout, must not correct each other without pause.
	if !r.verification.maySay(fmt.Sprint(version, err)) && current {
		return changed
	}
	changed, status.RootVersion = changed || status.RootVersion != version.String(), version.String()
	if err != nil {
		set("Verified", false, string(fault.From(err).Reason), fault.From(err).Cause())
	} else {
		set("Verified", true, "Minted", "the cloud granted a session")
	}
	return changed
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
