package adopt

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/kube/adoption"
)

var errCut = errors.New("the connection is gone")

// A story is a run, and what led to it.
type story struct {
	// prepare returns the key that must not be lost, and what an undo is to restore.
	prepare func(*rig) (fakests.Key, string)
	do      func(*Adopter, context.Context, Job) Result
	isUndo  bool
}

func saved(r *rig, name string) (fakests.Key, string) {
	key := r.saveKey(name)
	return key, r.cluster.content(r.job.From)
}

func adopted(r *rig) (fakests.Key, string) {
	key, original := saved(r, "acme")
	r.adopt(Adopted)
	return key, original
}

var stories = map[string]story{
	"adopt": {do: (*Adopter).Adopt, prepare: func(r *rig) (fakests.Key, string) { return saved(r, "acme") }},
	"undo":  {do: (*Adopter).Undo, prepare: adopted, isUndo: true},
	"adopt again": {do: (*Adopter).Adopt, prepare: func(r *rig) (fakests.Key, string) {
		adopted(r)
		return saved(r, "second")
	}},
	"renew": {do: (*Adopter).Adopt, prepare: func(r *rig) (fakests.Key, string) {
		r.template(controller, awsSpec)
		key, original := adopted(r)
		r.template(controller, awsSpec+", placeholderVersions: [2, 1]")
		return key, original
	}},
}

// begin gives a story Secrets of its own.
func (r *rig) begin(s story, name string) (fakests.Key, string) {
	r.job = Job{From: Name{from.Namespace, "credential-" + name}, To: Name{to.Namespace, "cluster-" + name}}
	return s.prepare(r)
}

// wantSafe holds at every moment: the platform has the key, or else the broker has it, and it works.
func (r *rig) wantSafe(key fakests.Key) {
	r.t.Helper()
	if strings.TrimSpace(r.cluster.value(r.job.From, "secretAccessKey")) != key.Secret {
		r.wantInForce(key)
	}
}

func (r *rig) wantFinished(s story, key fakests.Key) {
	r.t.Helper()
	if result := r.run(s.do); result.Outcome == Failed || result.Outcome == Refused {
		r.t.Fatalf("the second run: %+v", result)
	}
	r.wantInForce(key)
	_, isMarked := adoption.SwapTime(r.cluster.secret(r.job.To).annotations)
	isSwapped := r.cluster.value(r.job.From, "secretAccessKey") == r.placeholder()["SECRET_ACCESS_KEY"]
	if isMarked == s.isUndo || isSwapped == s.isUndo || strings.Contains(r.cluster.content(r.job.To), adoption.NextPrefix) {
		r.t.Fatalf("%s is not finished: marked %v, swapped %v", r.job.From, isMarked, isSwapped)
	}
}

// Each story ends at each of its calls, before and after that takes effect. It is then run again, or undone at once.
func TestEndingAtEachCall(t *testing.T) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				for n, isCut := 1, true; isCut; n++ {
					for variant := range 4 {
						takesEffect, runsAgain := variant%2 == 0, variant < 2
						key, original := r.begin(s, fmt.Sprint(n, "-", variant))
						calls := 0
						r.around = func(_ string, call func() error) error {
							calls++
							if calls < n {
								return call()
							}
							if calls == n && takesEffect {
								_ = call()
							}
							return errCut
						}
						isCut = r.run(s.do).Outcome == Failed
						r.passCalls()
						if isCut != (calls >= n) || !isCut && n < 5 {
							t.Fatalf("cut at call %d of %d: failed is %v", n, calls, isCut)
						}
						r.wantSafe(key)
						if runsAgain {
							r.wantFinished(s, key)
						}
						r.run((*Adopter).Undo)
						r.wantEqual(r.cluster.content(r.job.From), original)
					}
				}
			})
		})
	}
}

// Before each call, the tenant saves a newer key. In every other case, a second run adopts that at once.
func TestAConcurrentEditIsNeverLost(t *testing.T) {
	for name, s := range stories {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				for n, isEdited := 1, true; isEdited; n++ {
					for _, hasRival := range []bool{false, true} {
						r.begin(s, fmt.Sprint(n, "-", hasRival))
						var newest fakests.Key
						calls := 0
						r.around = func(_ string, call func() error) error {
							calls++
							if calls == n {
								newest = r.saveKey("newest")
							}
							if calls == n && hasRival {
								r.adopt(Adopted)
							}
							return call()
						}
						r.run(s.do)
						r.passCalls()
						isEdited = calls >= n
						if isEdited {
							r.wantSafe(newest)
							r.wantFinished(stories["adopt"], newest)
						}
					}
				}
			})
		})
	}
}

// The tenant saves a second key, and the run that adopts it ends just before it writes the placeholder.
func TestARunOverManySecretsKeepsAnAdoptedRootsLabels(t *testing.T) {
	withRig(t, func(r *rig) {
		r.job.Labels, r.job.IsSelected = values{"account": "first"}, true
		adopted(r)
		r.job.Labels = values{"account": "first", "region": ""}
		r.adopt(Unchanged, "the label region of "+to.String()+" stays unset; name the Secret")

		r.saveKey("second")
		r.job.Labels = values{"account": "other"}
		r.around = func(what string, call func() error) error {
			if what == "write "+from.Name {
				return errCut
			}
			return call()
		}
		r.adopt(Failed, errCut.Error())
		r.passCalls()
		r.adopt(Adopted, "the label account of "+to.String()+` stays "first"`)
		r.wantEqual(fmt.Sprint(r.cluster.secret(to).labels), "map[account:first]")
	})
}

func TestARootThatIsDeletedAfterItsProbe(t *testing.T) {
	withRig(t, func(r *rig) {
		r.saveKey("acme")
		r.around = func(what string, call func() error) error {
			err := call()
			if what == "GetPlaceholder" {
				r.cluster.Delete("Secret", to.Namespace, to.Name)
			}
			return err
		}
		r.adopt(Failed, "not found")
	})
}
