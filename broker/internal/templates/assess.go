package templates

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
)

// A change to a mounted Secret's files shows only when they are read.
const (
	recheckBadEvery = time.Second
	mostRechecked   = 100
	recheckAllEvery = 30 * time.Second
)

// A BadSecret is selected by a template, and gives no usable Credential.
type BadSecret struct {
	Namespace, Name string
	// Tenant is empty if it cannot be told.
	Tenant string
	// Cause may name other tenants' documents. OwnCause does not.
	Cause, OwnCause string
	// InForce says that there is a Credential, and only its root is at fault.
	InForce bool
}

// assess finds out which of some yields are bad. The Loader and the roots' handles log each fault once.
func (r *Runner) assess(ctx context.Context, ids iter.Seq[snapshot.ID]) {
	state := r.documents.Current()
	for id := range ids {
		t := r.templates[id.Template]
		if t == nil || t.yields[id.Name].resource == nil {
			continue
		}
		y := t.yields[id.Name]
		found := state.Found(y.resource)
		var bad BadSecret
		delete(t.overridden, id.Name)
		switch {
		case found.Overridden:
			t.overridden[id.Name] = true
		case found.InForce():
			bad = assessRoot(ctx, state.Entry(id.Name))
		default:
			bad = leftOut(found)
		}
		if bad.Cause != "" {
			bad.Namespace, bad.Name, bad.Tenant = t.namespace, id.Name, t.doc.TenantOf(y.secret.SecretMeta)
		}
		t.setBad(id.Name, bad)
	}
}

func assessRoot(ctx context.Context, e *snapshot.Entry) BadSecret {
	_, err := e.Root.Read(ctx)
	if err == nil {
		return BadSecret{}
	}
	cause := fault.From(err).Cause()
	return BadSecret{Cause: cause, OwnCause: cause, InForce: true}
}

func leftOut(found *snapshot.Finding) BadSecret {
	own := slices.DeleteFunc(slices.Clone(found.Problems), func(p config.Problem) bool { return p.Warning })
	bad := BadSecret{Cause: inWords(found.Report.Errors()), OwnCause: inWords(own)}
	if len(own) == 0 {
		bad.OwnCause = "what its template yields is refused; an operator of all tenants can see why"
	}
	return bad
}

func inWords(problems []config.Problem) string {
	return strings.Join(snapshot.FirstProblems(problems), "; ")
}

// recheckMounted reads some bad roots again and, now and then, all.
func (r *Runner) recheckMounted(ctx context.Context) {
	isAllDue := time.Since(r.sweptAt) >= recheckAllEvery
	var due []snapshot.ID
	for _, t := range r.templates {
		for name, bad := range t.bad {
			if bad.InForce && len(due) < mostRechecked {
				due = append(due, snapshot.YieldID(t.name, name))
			}
		}
	}
	if isAllDue {
		r.sweptAt, due = time.Now(), nil
		for _, t := range r.templates {
			for _, y := range t.yields {
				due = append(due, y.resource.ID)
			}
		}
	}
	r.assess(ctx, slices.Values(due))
	r.publish()
}
