package roots

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/retry"
)

// read reads the source, and keeps what requests need to know. It needs the turn.
func (h *Handle) read(ctx context.Context) (root.Root, error) {
	invalidations := h.invalidations.Load() // This comes first, so that the end of the watch below counts.
	if h.Watched() {
		h.cache.watch(h)
	}
	keys, err := h.readWhole(ctx, h.minter.Fields())
	if err != nil && ctx.Err() != nil { // The caller has given up, which says nothing about the source.
		return root.Root{}, ctx.Err()
	}

	next := &reading{Info: h.describe(keys, err), at: time.Now(), goodFor: h.goodFor(err), invalidations: invalidations}
	previous, wasRead := h.Last(), h.latest.Load() != nil
	h.latest.Store(next)
	if keys.Warning != nil && previous.WrongType == nil {
		h.cache.logger.Warn("a Secret of the wrong type is served", "credential", h.doc.Name, "warning", keys.Warning)
	}
	if err != nil && previous.Err == nil {
		h.cache.logger.Warn("a Credential's source cannot be read", "credential", h.doc.Name, "error", err)
	}
	if wasRead && next.Version != previous.Version {
		h.signalChange()
	}
	return keys, next.Err
}

// readWhole fails unless the root has all that its provider needs.
func (h *Handle) readWhole(ctx context.Context, fields []root.Field) (keys root.Root, err error) {
	// A refresh has no interceptor above it, and parsing a root runs a provider's code.
	err = provider.Recovered(func() error {
		keys, err = h.readSource(ctx, fields)
		checker, ok := h.minter.(provider.Checker)
		if err != nil || !ok {
			return err
		}
		switch err := checker.Check(keys); {
		case err == nil:
			return nil
		case keys.Form == "":
			return fmt.Errorf("%s: %w", h.doc.SourceName(), err)
		default:
			return fmt.Errorf("%s: %w; the Secret has %s", h.doc.SourceName(), err, keys.Form)
		}
	})
	if err != nil {
		return root.Root{Warning: keys.Warning}, err
	}
	return keys, nil
}

func (h *Handle) readSource(ctx context.Context, fields []root.Field) (root.Root, error) {
	switch {
	case h.doc.Spec.From.Ambient != nil:
		return root.Ambient, nil
	case h.doc.Source.Kind == ref.Env:
		return h.cache.env.Read(ctx, h.doc, fields)
	default:
		defer h.cache.unwatchUnlessHeld(h)
		return h.cache.secrets.Read(ctx, h.doc, fields)
	}
}

// goodFor says how long the outcome of a read answers requests. It needs the turn.
func (h *Handle) goodFor(err error) time.Duration {
	if err == nil {
		h.failures, h.pauses = 0, nil
		if h.Watched() {
			return math.MaxInt64
		}
		return maxAge
	}
	if h.failures < retriesWithoutPause {
		return 0
	}
	if h.pauses == nil {
		h.pauses = retry.NewBackoff(firstPause, longestPause)
	}
	return h.pauses.Next()
}

func (h *Handle) describe(keys root.Root, err error) Info {
	info := Info{Version: keys.Version, ChangedAt: keys.ChangedAt, WrongType: keys.Warning}
	info.Guessable = slices.ContainsFunc(h.minter.Fields(), func(f root.Field) bool {
		return !keys.Get(f).Empty() && len(keys.Get(f).Reveal()) < f.GuessableBelow
	})
	if err == nil {
		return info
	}
	if errors.Is(err, root.ErrWrongType) {
		info.WrongType = err
	}
	failure := fault.New(fault.SourceUnavailable,
		"the source of Credential %q cannot be read; an operator can see why with 'credctl status'", h.doc.Name)
	if errors.Is(err, root.ErrTransient) {
		failure = failure.Retry(time.Second)
	}
	info.Err = failure.Because("%v", err)
	return info
}
