package templates

import (
	"reflect"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/broker/internal/source"
	"github.com/credbroker/credbroker/internal/config"
)

// A template is what one CredentialTemplate has yielded.
type template struct {
	name, namespace string

	// These belong to the Runner's loop. All maps are by the Secret's name.
	doc        *config.Template // that the yields are from; nil before the first
	yields     map[string]yield
	overridden map[string]bool
	bad        map[string]BadSecret
	badChanged bool // since summary was made

	summary Summary // guarded by Runner.mu
}

type yield struct {
	secret   *source.Secret
	resource *snapshot.Resource
}

// A batch is what one step has found.
type batch struct {
	snapshot.Change
	// touched has the yields whose Secret or template has changed, even if they came out the same.
	touched []snapshot.ID
}

func newTemplate(doc *config.Template) *template {
	return &template{
		name: doc.Name, namespace: doc.Spec.ForEachSecret.Namespace,
		yields: map[string]yield{}, overridden: map[string]bool{}, bad: map[string]BadSecret{},
	}
}

// update yields for the Secrets that have changed or, if the document has, for all.
func (t *template) update(doc *config.Template, n *namespace, changed map[string]*source.Secret, b *batch) {
	// A document that reads more than was kept of the Secrets waits for the new list, or all its yields would fail.
	if doc != t.doc && n.kept.covers(doc) {
		t.doc, changed = doc, n.all()
		for name := range t.yields {
			if changed[name] == nil {
				t.withdraw(name, b)
			}
		}
	}
	if t.doc == nil {
		return
	}
	for name, secret := range changed {
		if secret != nil && t.doc.Selects(secret.SecretMeta) {
			t.yieldFor(secret, b)
		} else {
			t.withdraw(name, b)
		}
	}
}

func (t *template) yieldFor(secret *source.Secret, b *batch) {
	next := &snapshot.Resource{ID: snapshot.YieldID(t.name, secret.Name), Created: secret.Created}
	var report config.Report
	if secret.WrongType == nil {
		next.Set = t.doc.Yield(secret.SecretMeta, &report)
	} else {
		at := config.Origin{File: "template " + t.name + " for Secret " + secret.Namespace + "/" + secret.Name}
		report.Errorf(at, "", "the Secret %v", secret.WrongType)
	}
	next.Problems = report.All()

	if last := t.yields[secret.Name].resource; last != nil && isSame(last, next) {
		next = last
	} else {
		b.Put = append(b.Put, next)
	}
	t.yields[secret.Name] = yield{secret, next}
	b.touched = append(b.touched, next.ID)
}

func isSame(a, b *snapshot.Resource) bool {
	return a.Created.Equal(b.Created) && slices.Equal(a.Problems, b.Problems) && reflect.DeepEqual(a.Set, b.Set)
}

func (t *template) withdraw(name string, b *batch) {
	y, ok := t.yields[name]
	if !ok {
		return
	}
	b.Remove = append(b.Remove, y.resource.ID)
	delete(t.yields, name)
	delete(t.overridden, name)
	t.setBad(name, BadSecret{})
}

func (t *template) withdrawAll(b *batch) {
	for name := range t.yields {
		t.withdraw(name, b)
	}
}

// setBad takes the zero BadSecret for one that is not bad.
func (t *template) setBad(name string, bad BadSecret) {
	if t.bad[name] == bad {
		return
	}
	t.badChanged = true
	if bad == (BadSecret{}) {
		delete(t.bad, name)
	} else {
		t.bad[name] = bad
	}
}
