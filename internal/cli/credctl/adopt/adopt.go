// Package adopt moves a root from a platform's Secret to one that the broker reads, and leaves placeholders behind.
//
// All state is in the two Secrets, and each write carries the resourceVersion that was read. The platform's Secret
// is written once, after the root's Secret holds a verified root and the record that an undo needs.
// So a run may end after any call, and the next one finishes.
package adopt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/placeholder"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	// mostTries is how often a Job begins again because somebody else wrote one of its Secrets.
	mostTries = 5
	// A value under shortestSought bytes could be in a text by chance.
	shortestSought = 8
)

// Ignorable lists the checks that an operator may turn into warnings.
var Ignorable = []string{
	"agent-ready", "dns", "identity", "no-probe", "pinned-ca", "presigned-url", "seed", "tenant-cluster", "thumbprint",
}

// A Cluster is a client, and its name in messages.
type Cluster struct {
	*kube.Client
	Name string
}

// An Adopter runs one Job at a time.
type Adopter struct {
	// Platform has the platform's Secrets, and Roots those that the broker reads.
	Platform, Roots Cluster
	// Others are searched for pods, as Platform is.
	Others  []Cluster
	Targets inject.Targets

	// Broker is not needed for an undo.
	Broker pb.AdminServiceClient
	// Timeout is for one call, and Wait for the broker to notice a Secret.
	Timeout, Wait time.Duration

	DryRun, RemoveCA bool
	// CopyOnly gives the broker the root, and leaves the platform's Secret as it is.
	CopyOnly bool
	// Ignore has names of Ignorable checks, and IgnorePods pods that need no agent.
	Ignore     []string
	IgnorePods []Pattern
	Progress   func(step string)

	pods      recent[*kube.Client, map[string][]pod]
	resources recent[string, []*kube.Object]
}

// A Job is one Secret, and where its root goes.
type Job struct {
	From, To Name
	// Labels and Annotations are for the root's Secret.
	Labels, Annotations map[string]string
	// Credential chooses among several that read the root's Secret.
	Credential string
	// TenantKubeconfigs are the paths of those of the tenant's own clusters.
	TenantKubeconfigs []string
	// IsSelected says that nobody named this Secret, so that what needs a person's decision is left alone.
	IsSelected bool
}

// An Outcome is what became of a Job, or in a dry run what would.
type Outcome string

// These are the outcomes.
const (
	Adopted   Outcome = "adopted"
	Copied    Outcome = "copied"
	Renewed   Outcome = "renewed"
	Restored  Outcome = "restored"
	Unchanged Outcome = "unchanged"
	Skipped   Outcome = "skipped"
	Refused   Outcome = "refused"
	Failed    Outcome = "failed"
)

// A Result holds no value of a Secret.
type Result struct {
	Secret     string    `json:"secret"`
	Root       string    `json:"root"`
	Credential string    `json:"credential,omitempty"`
	Outcome    Outcome   `json:"outcome"`
	Refusals   []Refusal `json:"refusals,omitempty"`
	Error      string    `json:"error,omitempty"`
	Warnings   []string  `json:"warnings,omitempty"`
}

// A Refusal is one reason to leave the platform's Secret as it is.
type Refusal struct {
	Check   string `json:"check"`
	Message string `json:"message"`
}

var errRefused = errors.New("refused")

// A try is one pass through a Job, from what the Secrets held when it began.
type try struct {
	*Adopter
	Job
	result Result

	source *secret
	// root has no resourceVersion until it exists.
	root   *secret
	record record
	// namespaceUID tells the source's namespace from one of the same name.
	namespaceUID string

	credential    *config.Credential
	document      string
	tenantIssuers []string
	// hidden are the values that an API server or a webhook might quote in an error.
	hidden []string
}

// Adopt brings a Job's Secrets to where the root is at the broker, and the platform has its current placeholder.
func (a *Adopter) Adopt(ctx context.Context, job Job) Result { return a.run(ctx, job, (*try).adopt) }

// Undo gives the platform its root back. The root's Secret stays, since pods still hold placeholders.
func (a *Adopter) Undo(ctx context.Context, job Job) Result { return a.run(ctx, job, (*try).undo) }

func (a *Adopter) run(ctx context.Context, job Job, do func(*try, context.Context) (Outcome, error)) Result {
	for tries := 1; ; tries++ {
		t := &try{Adopter: a, Job: job, result: Result{Secret: job.From.String(), Root: job.To.String()}}
		outcome, err := Failed, t.read(ctx)
		if err == nil {
			outcome, err = do(t, ctx)
		}
		isRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
		switch {
		case isRace && tries < mostTries:
			a.Progress("a Secret was changed meanwhile; beginning again")
			continue
		case errors.Is(err, errRefused):
			outcome = Refused
		case err != nil:
			outcome, t.result.Error = Failed, t.redact(err.Error())
		}
		t.result.Outcome = outcome
		return t.result
	}
}

// object notes an obstacle, so that one run can name them all. It is only a warning if the operator ignores the check.
func (t *try) object(check, format string, args ...any) {
	message := t.redact(fmt.Sprintf(format, args...))
	if slices.Contains(t.Ignore, check) {
		t.warn("ignored %s: %s", check, message)
		return
	}
	t.result.Refusals = append(t.result.Refusals, Refusal{check, message})
}

// objections returns errRefused if there are any.
func (t *try) objections() error {
	if len(t.result.Refusals) > 0 {
		return errRefused
	}
	return nil
}

// refuse ends the try, unless the operator ignores the check.
func (t *try) refuse(check, format string, args ...any) error {
	t.object(check, format, args...)
	return t.objections()
}

func (t *try) warn(format string, args ...any) {
	if warning := t.redact(fmt.Sprintf(format, args...)); !slices.Contains(t.result.Warnings, warning) {
		t.result.Warnings = append(t.result.Warnings, warning)
	}
}

func (t *try) redact(text string) string {
	for _, value := range t.hidden {
		text = strings.ReplaceAll(text, value, "[hidden]")
	}
	return placeholder.Redact(text)
}

// A recent remembers lists for a moment, so that many Jobs share one. Its zero value is ready.
type recent[K comparable, V any] struct{ entries map[K]dated[V] }

type dated[V any] struct {
	value V
	at    time.Time
}

func (r *recent[K, V]) get(key K, fetch func() (V, error)) (V, error) {
	const freshFor = 30 * time.Second
	if entry, ok := r.entries[key]; ok && time.Since(entry.at) < freshFor {
		return entry.value, nil
	}
	value, err := fetch()
	if err != nil {
		return value, err
	}
	if r.entries == nil {
		r.entries = map[K]dated[V]{}
	}
	r.entries[key] = dated[V]{value, time.Now()}
	return value, nil
}
