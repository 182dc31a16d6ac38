package authz

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// reviewLife is how long a TokenReview is remembered.
	reviewLife    = 5 * time.Second
	reviewTimeout = 5 * time.Second
	accountPrefix = "system:serviceaccount:"
)

var errReviewed = errors.New("the cluster's TokenReview refuses the token; its pod or service account may be gone")

// A Cluster is the API server of a kubernetes Issuer.
type Cluster interface {
	SigningKeys(context.Context) ([]byte, error)
	// Review returns the zero Review for a token that is refused.
	Review(ctx context.Context, token secret.Value, audience string) (Review, error)
	Inspect(ctx context.Context, namespace string, r Review, withNode bool) (Placement, error)
}

// A Review is whose a token is. Pod and Node are empty unless it is bound to them.
type Review struct{ Subject, Pod, PodUID, Node string }

// A Placement is where a pod runs, and how it is labeled. It can fail a condition, and never grants.
// The zero Placement fails all.
type Placement struct {
	OwnNetwork bool
	PodLabels  map[string]string
	NodeLabels map[string]string
	// Unknown says why the rest could not be read.
	Unknown string
}

type pod struct {
	Review
	Placement
}

// Pod returns the names of the pod and node that a kubernetes Issuer says the caller's token is bound to.
func (c Caller) Pod() (name, node string) {
	if c.pod == nil {
		return "", ""
	}
	return c.pod.Pod, c.pod.Node
}

// newClusterIssuer checks a token's signature before it asks for a review. So a
// token is shown only to the cluster that made it, and strangers cause no reviews.
func newClusterIssuer(doc *config.Issuer, previous *Policy, outside Outside, report *config.Report) *jwtIssuer {
	spec := doc.Spec.Kubernetes
	i := &jwtIssuer{doc: doc, parser: jwt.NewParser(
		jwt.WithValidMethods(algorithms), jwt.WithAudience(spec.Audience), jwt.WithExpirationRequired(),
		jwt.WithLeeway(clockLeeway),
	)}
	if outside.Cluster == nil { // The documents are only being checked.
		return i
	}
	var err error
	i.cluster, err = outside.Cluster(spec.Kubeconfig)
	if err != nil {
		report.Errorf(doc.Origin, "spec.kubernetes", "%v", err)
	}
	if previous != nil {
		for _, old := range previous.clusterIssuers {
			if old.cluster == i.cluster {
				i.remote = old.remote
			}
		}
	}
	if cluster := i.cluster; i.remote == nil {
		i.remote = &remoteKeys{fetch: func(ctx context.Context) ([]publicKey, error) {
			text, err := cluster.SigningKeys(ctx)
			if err != nil {
				return nil, err
			}
			return parseKeySet(text)
		}}
	}
	return i
}

// clustersFor returns the kubernetes Issuers that may have made a token. If one is
// known to have its key, the others are not asked, and so need not be up.
func (p *Policy) clustersFor(subject, keyID string) (found []*jwtIssuer) {
	if !strings.HasPrefix(subject, accountPrefix) {
		return nil
	}
	for _, i := range p.clusterIssuers {
		if i.remote.has(keyID) {
			found = append(found, i)
		}
	}
	if found == nil {
		return p.clusterIssuers
	}
	return found
}

// review asks whether a token that is well signed still stands, and finds out
// what the documents want to know of its pod.
func (p *Policy) review(ctx context.Context, i *jwtIssuer, token string, c Caller) (Caller, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	r, err := i.cluster.Review(ctx, secret.New(token), i.doc.Spec.Kubernetes.Audience)
	if err != nil {
		return Caller{}, fmt.Errorf("%w: %w", errIssuerUnavailable, err)
	} else if r.Subject != c.subject {
		return Caller{}, errReviewed
	}
	c.pod = &pod{Review: r}
	if wanted := p.inspectionOf(c); r.Pod != "" && wanted != (inspection{}) {
		namespace, _, _ := strings.Cut(strings.TrimPrefix(c.subject, accountPrefix), ":")
		found, err := i.cluster.Inspect(ctx, namespace, r, wanted.node)
		if err != nil {
			return Caller{}, fmt.Errorf("%w: %w", errIssuerUnavailable, err)
		}
		c.pod.Placement = p.withWantedLabels(c, found)
	}
	return c, nil
}

// An inspection is what the documents want to know of a caller beyond its token.
type inspection struct {
	pod, node bool
	// labels is the sum of the wanted labels' hashes. If two sets had the same sum, a caller would lack a label
	// until its next review.
	labels uint64
}

func (p *Policy) inspectionOf(c Caller) (wanted inspection) {
	for pat := range p.patterns.matching(c.issuer, c.subject) {
		wanted.pod = wanted.pod || pat.NoHostNetwork || pat.PodLabels != nil
		if pat.NodeLabel != "" {
			wanted.node = true
			wanted.labels += maphash.String(seed, pat.NodeLabel)
		}
		for key, value := range pat.WantedPodLabels() {
			wanted.labels += maphash.Comparable(seed, [2]string{key, value})
		}
	}
	return wanted
}

// withWantedLabels drops the labels that no entry of the caller's asks for. A login is remembered, and whoever
// makes a pod chooses how many labels it has.
func (p *Policy) withWantedLabels(c Caller, found Placement) Placement {
	kept := Placement{OwnNetwork: found.OwnNetwork, Unknown: found.Unknown}
	for pat := range p.patterns.matching(c.issuer, c.subject) {
		for key, value := range pat.WantedPodLabels() {
			kept.PodLabels = keepLabel(kept.PodLabels, found.PodLabels, key, value)
		}
		key, value, _ := strings.Cut(pat.NodeLabel, "=")
		kept.NodeLabels = keepLabel(kept.NodeLabels, found.NodeLabels, key, value)
	}
	return kept
}

// keepLabel returns kept, which may be nil, with a label if found has it.
func keepLabel(kept, found map[string]string, key, value string) map[string]string {
	if !hasLabel(found, key, value) {
		return kept
	}
	if kept == nil {
		kept = map[string]string{}
	}
	kept[key] = value
	return kept
}

func hasLabel(labels map[string]string, key, value string) bool {
	got, ok := labels[key]
	return ok && got == value
}

// unmet says which condition of an entry the caller fails, or returns "".
func (c Caller) unmet(entry config.Caller) string {
	key, value, _ := strings.Cut(entry.NodeLabel, "=")
	switch {
	case c.tenant != "" && !entry.SuitsTenantIssuer():
		return "a caller of a tenant's Issuer must be listed in full, with the profile csi"
	case !entry.HasConditions() || c.supposed:
		return ""
	case c.pod == nil || c.pod.Pod == "":
		return "the token is not bound to a pod"
	case entry.NoHostNetwork && !c.pod.OwnNetwork:
		return cmp.Or(c.pod.Unknown, "the pod uses hostNetwork")
	}
	if key != "" && !hasLabel(c.pod.NodeLabels, key, value) {
		return cmp.Or(c.pod.Unknown, "the pod's node does not have the label "+entry.NodeLabel)
	}
	for key, want := range entry.WantedPodLabels() {
		if !hasLabel(c.pod.PodLabels, key, want) {
			return cmp.Or(c.pod.Unknown, "the pod does not have the label "+key+"="+want)
		}
	}
	return ""
}

// admitting returns the patterns that match a caller, and whose conditions it meets.
func (p *Policy) admitting(c Caller) iter.Seq[*pattern] {
	return func(yield func(*pattern) bool) {
		for pat := range p.patterns.matching(c.issuer, c.subject) {
			if c.unmet(pat.Caller) == "" && !yield(pat) {
				return
			}
		}
	}
}
