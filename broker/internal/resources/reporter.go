package resources

import (
	"context"
	"encoding/json"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/credbroker/credbroker/broker/internal/background"
	"github.com/credbroker/credbroker/broker/internal/record"
	"github.com/credbroker/credbroker/broker/internal/sessions"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/templates"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/retry"
)

const (
	roundEvery = time.Second
	// writesAtOnce and writesPerRound keep a great import from starving a newer object.
	writesAtOnce      = 4
	writesPerRound    = 64
	pauseAfterFailure = 10 * time.Second
)

// A Reporter keeps the conditions of a Mirror's resources up to date.
//
// It looks at a resource only when that is due: when the resource, what is found in it, its root or the
// cloud's verdict on that root has changed, and in every round until its conditions have settled.
type Reporter struct {
	mirror    *Mirror
	documents *snapshot.Loader
	templates *templates.Runner
	sessions  *sessions.Cache
	recorder  *record.Recorder
	tasks     *background.Group
	trials    chan struct{} // a place for each trial mint under way
}

// NewReporter returns a Reporter that does nothing until Run.
func NewReporter(
	mirror *Mirror, documents *snapshot.Loader, runner *templates.Runner,
	cache *sessions.Cache, recorder *record.Recorder, tasks *background.Group,
) *Reporter {
	documents.OnChange(func(_ *snapshot.State, delta snapshot.Delta) {
		for _, f := range delta.Judged {
			if f.Template == "" {
				mirror.due.add(key{f.Kind, f.Name})
			}
		}
	})
	runner.OnChange(func(name string) { mirror.due.add(key{config.TemplateKind, name}) })
	return &Reporter{
		mirror: mirror, documents: documents, templates: runner, sessions: cache, recorder: recorder, tasks: tasks,
		trials: make(chan struct{}, trialsAtOnce),
	}
}

// Run writes conditions until ctx ends.
func (p *Reporter) Run(ctx context.Context) {
	for retry.Sleep(ctx, roundEvery) {
		select {
		case <-ctx.Done():
			return
		case <-p.mirror.due.added:
		}
		if err := p.round(ctx); err != nil && ctx.Err() == nil {
			p.mirror.logger.Warn("a resource's status could not be written", "error", err)
			retry.Sleep(ctx, pauseAfterFailure)
		}
	}
}

// round brings some resources' conditions up to date, the newest first. It waits for no mint.
func (p *Reporter) round(ctx context.Context) error {
	var writes errgroup.Group
	writes.SetLimit(writesAtOnce)
	started := 0
	due := p.mirror.takeDue()
	state := p.documents.Current() // It is read last, so it has every change that made one of them due.
	for _, r := range due {
		if started == writesPerRound || ctx.Err() != nil || state.Found(r.parsed) == nil {
			p.mirror.due.add(r.key)
			continue
		}
		a := assessment{reporter: p, state: state, resource: r, status: p.mirror.status(r.key)}
		settled := a.update(ctx)
		if a.changed || !settled {
			p.mirror.due.add(r.key)
		}
		if a.changed {
			started++
			writes.Go(func() error { return p.writeStatus(ctx, r, a.status) })
		}
	}
	return writes.Wait()
}

func (p *Reporter) writeStatus(ctx context.Context, r *resource, s status) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	// The two "test" operations keep a verdict from landing on a newer object of the same name.
	patch, err := json.Marshal([]map[string]any{
		{"op": "test", "path": "/metadata/uid", "value": r.uid},
		{"op": "test", "path": "/metadata/generation", "value": r.generation},
		{"op": "add", "path": "/status", "value": s},
	})
	if err != nil {
		return err
	}
	_, err = p.mirror.api(r.kind).Patch(ctx, r.name, types.JSONPatchType, patch, metav1.PatchOptions{}, "status")
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) { // It has gone, or changed.
		return nil
	}
	return err
}
