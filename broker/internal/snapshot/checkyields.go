package snapshot

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/launch"
	"github.com/credbroker/credbroker/internal/config"
)

// A Lister returns the Secrets of a namespace.
type Lister func(namespace string) ([]config.SecretMeta, error)

// CheckYields is Check, with what the templates yield judged as a Loader would. The errors of a Secret that yields
// nothing go to failed, since a Loader goes on without it. The option Dir is required.
func CheckYields(opts Options, list Lister, report, failed *config.Report) (*config.Set, *authz.Policy) {
	b := newBuilder(opts)
	b.outside.Cluster = nil
	empty := b.firstState()
	files := b.readFiles(empty, true, report)
	if report.Err() != nil {
		return files.set, empty.Policy
	}
	yields := yieldAll(files.set.Templates, list, report)
	u := b.update(empty)
	u.replaceFiles(files)
	u.apply(Change{Put: yields})
	state, _ := u.finish()

	saidOfTemplates := map[[2]string]bool{} // Each yield would repeat these.
	for _, p := range report.Warnings() {
		if p.Kind == config.TemplateKind {
			saidOfTemplates[[2]string{p.Name, p.Message}] = true
		}
	}
	all := *files.set
	all.Credentials, all.Issuers = slices.Clone(all.Credentials), slices.Clone(all.Issuers)
	for _, r := range yields {
		found := state.Found(r)
		switch {
		case found.Overridden: // That is how an operator gives one tenant its own rules.
		case !found.InForce():
			failed.Add(found.Report.Errors()...)
		default:
			all.Credentials = append(all.Credentials, r.Set.Credentials...)
			all.Issuers = append(all.Issuers, r.Set.Issuers...)
			report.Add(slices.DeleteFunc(found.Report.Warnings(),
				func(p config.Problem) bool { return saidOfTemplates[[2]string{r.Template, p.Message}] })...)
		}
	}
	slices.SortFunc(all.Credentials, func(a, b *config.Credential) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(all.Issuers, func(a, b *config.Issuer) int { return strings.Compare(a.Name, b.Name) })
	state.Policy.Warn(&all, report)
	warnOfMissingBootstraps(&all, report)
	warnOfSharedRoots(&all, report)
	return &all, state.Policy
}

// warnOfSharedRoots adds to what was said of the files. No two yields have one Secret, but a file may name a yield's.
func warnOfSharedRoots(all *config.Set, report *config.Report) {
	said := map[config.Problem]bool{}
	for _, p := range report.Warnings() {
		said[p] = true
	}
	var found config.Report
	config.WarnOfSharedRoots(all, &found)
	report.Add(slices.DeleteFunc(found.Warnings(), func(p config.Problem) bool { return said[p] })...)
}

func yieldAll(templates []*config.Template, list Lister, report *config.Report) (yields []*Resource) {
	for _, t := range templates {
		secrets, err := list(t.Spec.ForEachSecret.Namespace)
		if err != nil {
			report.Errorf(t.Origin, "spec.forEachSecret", "its Secrets cannot be listed: %v; check --secrets-dir", err)
		} else if !t.NeedsAPI() && !slices.ContainsFunc(secrets, t.Selects) {
			config.WarnOfNoSecret(t, report)
		}
		for _, secret := range secrets {
			if t.Selects(secret) {
				var own config.Report
				set := t.Yield(secret, &own)
				yields = append(yields, &Resource{ID: YieldID(t.Name, secret.Name), Set: set, Problems: own.All()})
			}
		}
	}
	return yields
}

// tryTemplates reports each template whose every yield its provider, or the reader of its Issuer's keys, would refuse.
func (b *builder) tryTemplates(docs []*config.Template, report *config.Report) {
	for _, t := range docs {
		config.TryTemplate(t, func(yield config.Set, found *config.Report) {
			b.checkIssuers(yield.Issuers, found)
			doc := yield.Credentials[0]
			if cloud := b.providers[doc.Provider()]; cloud != nil {
				cloud.Prepare(doc, found)
			}
			launch.Check(doc, found)
		}, report)
	}
}
