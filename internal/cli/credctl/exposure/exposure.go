// Package exposure looks through clusters for copies of the roots, and for pods that still hold one.
// Nothing that it returns holds a secret, and all of it is safe for a terminal.
package exposure

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

const (
	// mostListed bounds the notes and the unread places in a Summary.
	mostListed = 1000
	// hidden stands for a name that has a secret in it.
	hidden = "[hidden]"
)

// The values of a Finding's What.
const (
	Copy     = "copy"
	StalePod = "stale pod"
)

// ErrNoRoots is in the error of a search that has nothing to look for.
var ErrNoRoots = errors.New("there is no root to look for")

// A Cluster is one place to search.
type Cluster struct {
	Name   string
	Reader *kube.Reader
}

// A Place is a cluster, one of its kinds, an object or a field.
type Place struct {
	Cluster   string `json:"cluster"`
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Field     string `json:"field,omitempty"`
}

// String joins the parts that are set.
func (p Place) String() string {
	object := strings.TrimPrefix(p.Namespace+"/"+p.Name, "/")
	return strings.Join(strings.Fields(fmt.Sprintf("%s: %s %s %s", p.Cluster, p.Kind, object, p.Field)), " ")
}

// A Finding is where a root is.
type Finding struct {
	What string `json:"what"`
	Place
	// Encoding has the layers around a copy, from the outside in, or is "plain".
	Encoding string `json:"encoding,omitempty"`
	// Via is the Secret or ConfigMap from which a stale pod got the root, and Started is when its container did.
	Via     string `json:"via,omitempty"`
	Started string `json:"started,omitempty"`
	// Root names the root's Secret. For a stale pod it may be unknown, and is then empty.
	Root string `json:"root"`
	// OtherRoots counts the other roots that have the same secret.
	OtherRoots int `json:"otherRoots,omitempty"`
}

// An Unread is a place that was not searched in full.
type Unread struct {
	Place
	Reason string `json:"reason"`
}

// A Summary is all of a search's result but its findings.
type Summary struct {
	// Clean says that everything was read, and nothing was found.
	Clean     bool `json:"clean"`
	Roots     int  `json:"roots"`
	Objects   int  `json:"objects"`
	Copies    int  `json:"copies"`
	StalePods int  `json:"stalePods"`
	// Accepted counts the values that were not read, and that the operator has accepted. Each has a note.
	Accepted int `json:"accepted"`
	// UnreadCount and NoteCount include those that the lists have no room for.
	UnreadCount int      `json:"unreadCount"`
	Unread      []Unread `json:"unread"`
	NoteCount   int      `json:"noteCount"`
	Notes       []string `json:"notes"`
}

// A Search says where to look.
type Search struct {
	// Clusters begins with the one that has the roots.
	Clusters       []Cluster
	RootsNamespace string
	// RootTypes are the types that a root's Secret may have besides the usual one.
	RootTypes []string
	// Kinds are more to search, each as RESOURCE.GROUP, KIND.GROUP or *.GROUP. The core group has no suffix.
	Kinds []string
	// Accept has patterns of NAMESPACE/NAME, as for [path.Match], for objects that may have values which are not read.
	Accept []string
	// Found gets each finding at once, so that none is kept.
	Found func(Finding)
}

// A run is a Search under way.
type run struct {
	Search
	summary Summary
	roots   *rootSet
	index   *index
	swaps   swaps
	// wanted has the entries for kinds by their group, and served has those that some cluster had.
	wanted map[string][]string
	served map[string]bool
}

// Run fails only if it could not begin. What it could not read after that is in the Summary.
func (s Search) Run(ctx context.Context) (Summary, error) {
	r := &run{Search: s, wanted: wantedKinds(s.Kinds), served: map[string]bool{}}
	if err := r.prepare(ctx); err != nil {
		return Summary{}, err
	}
	// A pod can be judged only once every cluster's Secrets have been read.
	var reached []*Cluster
	for i := range s.Clusters {
		c := &s.Clusters[i]
		kinds, err := r.discover(ctx, c)
		if err != nil {
			r.unread(Place{Cluster: c.Name}, "cannot be searched: "+r.safe(err.Error()))
			continue
		}
		reached = append(reached, c)
		for _, k := range kinds {
			r.list(ctx, c, k)
		}
	}
	r.swaps.settle(r.roots)
	for _, c := range reached {
		r.list(ctx, c, pods)
	}
	for _, entry := range s.Kinds {
		if !r.served[entry] {
			r.note("No cluster has the kind " + entry + ".")
		}
	}
	r.summary.Clean = r.summary.Copies+r.summary.StalePods+r.summary.UnreadCount+r.summary.Accepted == 0
	return r.summary, nil
}

func (r *run) prepare(ctx context.Context) (err error) {
	home := &r.Clusters[0]
	r.roots, err = readRoots(ctx, *home, r.RootsNamespace, r.RootTypes)
	if err != nil {
		return err
	}
	r.index, err = newIndex(r.roots.needles)
	if err != nil {
		return err
	}
	r.swaps = newSwaps(home, r.roots)
	r.summary = Summary{Roots: len(r.roots.byName), Unread: []Unread{}, Notes: []string{}}
	for _, remark := range r.roots.remarks {
		name := r.nameOf(remark.about)
		if remark.isUnread {
			r.unread(Place{Cluster: home.Name, Kind: secrets.name, Namespace: r.RootsNamespace, Name: name}, remark.text)
		} else {
			r.note(fmt.Sprintf("The Secret %s/%s %s.", r.RootsNamespace, name, remark.text))
		}
	}
	return nil
}

func (r *run) list(ctx context.Context, c *Cluster, k kind) {
	err := c.Reader.Each(ctx, k.path, func(o *kube.Object) {
		r.summary.Objects++
		if k == secrets && r.isRoot(c, o) {
			return
		}
		v := &visit{run: r, cluster: c, kind: k, object: o, digger: digger{index: r.index}}
		v.search()
	})
	if err != nil && (k.isEverywhere || !apierrors.IsNotFound(err)) {
		r.unread(Place{Cluster: c.Name, Kind: k.name}, "cannot be listed: "+r.safe(err.Error()))
	}
}

// isRoot reports whether a Secret is a root's own. A second kubeconfig may lead to the roots' cluster too.
func (r *run) isRoot(c *Cluster, o *kube.Object) bool {
	own := r.roots.byName[o.GetName()]
	return own != nil && o.GetNamespace() == r.RootsNamespace && string(o.GetUID()) == own.uid &&
		c.Reader.Server == r.Clusters[0].Reader.Server
}

func (r *run) unread(at Place, reason string) {
	r.summary.UnreadCount++
	if len(r.summary.Unread) < mostListed {
		r.summary.Unread = append(r.summary.Unread, Unread{at, reason})
	}
}

func (r *run) note(text string) {
	r.summary.NoteCount++
	if len(r.summary.Notes) < mostListed {
		r.summary.Notes = append(r.summary.Notes, text)
	}
}

// safe makes a cluster's text fit to print. All of it is hidden if a secret may be in any of its layers.
func (r *run) safe(text string) string {
	d := digger{index: r.index, isLoose: true}
	if found := d.examine("", text); found.hits != nil || found.problem != "" {
		return hidden
	}
	return printable.Clip(placeholder.Redact(text), 400)
}

// safeName gives an object's uid in place of a name that must be hidden.
func (r *run) safeName(name, uid string) string {
	shown := r.safe(name)
	if shown == hidden {
		return hidden + " uid=" + r.safe(uid)
	}
	return shown
}

func (r *run) nameOf(own *root) string {
	if own == nil {
		return ""
	}
	return r.safeName(own.name, own.uid)
}
