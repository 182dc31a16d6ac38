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

	"github.com/credbroker/credbroker/internal/audit"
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

	created time.Time
}

func statusOf(o *kube.Object) resourceStatus {
	var s resourceStatus
	if status, ok := o.Object["status"].(map[string]any); ok {
		text, _ := json.Marshal(status) // It came from JSON.
		_ = json.Unmarshal(text, &s)    // What cannot be read is written anew.
	}
	s.created = o.GetCreationTimestamp().Time
	return s
}

// reportStatuses brings some resources' conditions up to date, the newest first.
// Replicas take each other's word, so a Credential is minted for about once.
func (b *Broker) reportStatuses() {
	s, rs := b.state.Load(), b.resources
	type job struct {
		*resource
		status resourceStatus
	}
	var jobs []job
	rs.mu.Lock()
	for r := range s.resources {
		if rs.current[r.resourceKey] == r {
			jobs = append(jobs, job{r, rs.statuses[r.resourceKey]})
		}
	}
	rs.mu.Unlock()
	slices.SortFunc(jobs, func(x, y job) int { return y.status.created.Compare(x.status.created) })

	var group errgroup.Group
	group.SetLimit(statusesAtOnce)
	started := 0
	for _, j := range jobs {
		if started == statusRound || b.life.Err() != nil {
			break
		}
		if j.status.Conditions = slices.Clone(j.status.Conditions); b.assess(s, j.resource, &j.status, false) {
			started++
			group.Go(func() error {
				b.assess(s, j.resource, &j.status, true)
				return b.writeStatus(j.resource, j.status)
			})
		}
	}
	if err := group.Wait(); err != nil && b.life.Err() == nil {
		b.logger.Warn("a resource's status could not be written", "error", err)
		sleep(b.life, verifyAgain/3)
	}
}

// assess updates a status, and reports whether there is anything to do. It mints only if told to act.
func (b *Broker) assess(s *state, r *resource, status *resourceStatus, act bool) (due bool) {
	set := func(kind string, ok bool, reason, message string) {
		c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: printable.Clip(message, maxMessage), ObservedGeneration: r.generation}
		if ok {
			c.Status = metav1.ConditionTrue
		}
		due = meta.SetStatusCondition(&status.Conditions, c) || due
	}
	if errs := s.resources[r].Errors(); len(errs) > 0 {
		if set("Accepted", false, "Invalid", inWords(errs)); r.kind == "Credential" {
			set("Verified", false, "Invalid", "")
		}
		return due
	}
	if set("Accepted", true, "Valid", inWords(s.resources[r].Warnings())); r.kind != "Credential" {
		return due
	}

	e := s.entries[r.name]
	version, err := b.rootVersion(e)
	if err != nil && fault.From(err).RetryAfter > 0 { // The API server is away.
		return due
	}
	old := meta.FindStatusCondition(status.Conditions, "Verified")
	current := old != nil && old.ObservedGeneration == r.generation && status.RootVersion == version && old.Reason != "Invalid"
	// Replicas that see different roots, as in a rollout, must not correct each other without pause.
	view := fmt.Sprint(r.uid, r.generation, version)
	if err != nil {
		view += fault.From(err).Cause()
		current = current && old.Message == printable.Clip(fault.From(err).Cause(), maxMessage)
	}
	if current && (err != nil || old.Status == metav1.ConditionTrue) || !e.health.verifyDue(view, act) {
		return due
	} else if !act {
		return true
	}
	if status.RootVersion = version; err == nil {
		err = b.verify(s, e)
	}
	if err != nil {
		set("Verified", false, string(fault.From(err).Reason), fault.From(err).Cause())
	} else {
		set("Verified", true, "Minted", "the cloud granted a session")
	}
	return true
}

func inWords(problems []config.Problem) string {
	var all []string
	for _, p := range problems {
		all = append(all, p.Field+": "+p.Message)
	}
	return strings.Join(all, "; ")
}

// verify mints a session in the broker's own name, and discards it.
func (b *Broker) verify(s *state, e *entry) error {
	line := audit.Entry{Action: "Verify", Tenant: e.doc.Tenant, Credential: e.doc.Name}
	minted, failure := b.mint(b.life, e, s.policy.SelfCheck(e.doc))
	if failure != nil {
		return b.record(&line, failure)
	}
	minted.describe(&line)
	return b.record(&line, nil)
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
