package adopt

import (
	"context"

	"github.com/credbroker/credbroker/internal/kube/adoption"
	"github.com/credbroker/credbroker/internal/providers/rootform"
)

// renew is for a source that holds a placeholder. It also finishes a run that ended just after its swap.
func (t *try) renew(ctx context.Context, login *rootform.Root, isRelabelled bool) (Outcome, error) {
	hadNext := t.dropNext()
	lacksRecord := t.record.Left == nil
	if isRelabelled && !t.DryRun { // A label can change the Credential's tenant, and so its placeholder.
		if err := t.saveRoot(ctx); err != nil {
			return Failed, err
		}
		if err := t.awaitCredential(ctx); err != nil {
			return Failed, err
		}
	}
	fields, err := t.placeholder(ctx, adoption.Stamp{})
	if err != nil {
		return Failed, err
	}
	if err := t.checkOwn(login, fields); err != nil {
		return Failed, err
	}
	if lacksRecord {
		t.record.noteSwap(t.root.data, t.source.data)
		t.record.remember(login)
	}
	outcome, err := t.writeCurrent(ctx, login, fields)
	if err != nil || t.DryRun {
		return outcome, err
	}
	if _, isMarked := adoption.SwapTime(t.root.annotations); !isMarked {
		return outcome, t.markSwapped(ctx)
	}
	if hadNext || lacksRecord {
		return outcome, t.saveRoot(ctx)
	}
	return outcome, nil
}

// writeCurrent replaces an earlier placeholder.
func (t *try) writeCurrent(ctx context.Context, login *rootform.Root, fields map[string]string) (Outcome, error) {
	next, err := t.rewrite(fields)
	if err != nil {
		return Failed, err
	}
	after, err := t.loginIn(next)
	if err != nil {
		return Failed, err
	}
	isCurrent := true
	for field := range after.Login() {
		isCurrent = isCurrent && after.Get(field).Reveal() == login.Get(field).Reveal()
	}
	switch {
	case isCurrent && !isSame(next, t.source.data):
		t.warn("a project, domain or subscription in %s is not the root's, which stays in force", t.From)
		return Unchanged, nil
	case isCurrent:
		return Unchanged, nil
	case t.source.isImmutable():
		return Failed, t.refuseImmutable()
	case t.DryRun:
		return Renewed, nil
	}
	t.record.noteRenewal(t.source.data, next)
	return Renewed, t.swap(ctx, next)
}
