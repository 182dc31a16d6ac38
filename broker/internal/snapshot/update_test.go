package snapshot

import (
	"fmt"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/config"
)

func TestTheNewestResourceWaitsForRoomUnderItsKindsLimit(t *testing.T) {
	l := twoIssuers(t)
	model := parse(t, config.TemplateKind, "model", `{forEachSecret: {namespace: roots}, credential: {
		callers: [{issuer: platform, subject: "$(name)"}], endpoints: ["https://api.test"], http: {auth: bearer}}}`).Set.Templates[0]
	var templates []*Resource
	for i := range config.LimitOf(config.TemplateKind) + 1 {
		doc := *model
		doc.Name = fmt.Sprint("o", i)
		templates = append(templates, &Resource{
			ID: ID{Kind: config.TemplateKind, Name: doc.Name}, Created: time.Unix(int64(i), 0),
			Set: config.Set{Templates: []*config.Template{&doc}},
		})
	}
	oldest, newest := templates[0], templates[len(templates)-1]
	if s := l.Apply(Change{Put: templates}); s.Found(newest).InForce() || !s.Found(oldest).InForce() {
		t.Error("the newest must be left out, and the oldest be in force")
	}
	if s := l.Apply(Change{Remove: []ID{oldest.ID}}); !s.Found(newest).InForce() {
		t.Error("the newest is still left out, although there is room")
	}
}

func TestABootstrapFollowsTheCredentialThatItNames(t *testing.T) {
	const callers = "{issuer: platform, subject: mc}"
	l := twoIssuers(t)
	bootstrap := parse(t, bootstrapKind, "a",
		"{tenant: a, callers: ["+callers+"], storage: [SSMParameterStore], ssm: {credential: a, region: eu-central-1, prefix: boot}}")
	writer := parse(t, credentialKind, "a", credentialSpec("a", "{issuer: other, subject: writer}", "tenant: a"))
	put(l, bootstrap)
	if found := l.Apply(Change{Put: []*Resource{writer}}).Found(bootstrap).Report.All(); len(found) > 0 {
		t.Errorf("the Credential has come, and the Bootstrap still has %v", found)
	}
	if found := l.Apply(Change{Remove: []ID{writer.ID}}).Found(bootstrap).Report.Warnings(); len(found) != 1 {
		t.Errorf("the Credential has gone, and the Bootstrap has the warnings %v", found)
	}
}

func TestADocumentThatHasLostItsNameTakesNothingWithIt(t *testing.T) {
	docs, old, successor := newTable[string](), new("old"), new("successor")
	docs.put("a", old, true)
	docs.put("a", successor, true)
	docs.put("a", old, false)
	if docs.inForce["a"] != successor {
		t.Error("the successor has gone too")
	}
}
