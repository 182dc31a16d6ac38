package snapshot

import (
	"strings"

	"github.com/credbroker/credbroker/internal/config"
)

// missingBootstrap is only a warning, since all of the Credential's calls but launches still work.
const missingBootstrap = "names no Bootstrap, so launches with user data are refused; add one named %s"

// warnOfMissingBootstraps says it once for a template that has the name in full, and not again for each yield.
func warnOfMissingBootstraps(docs *config.Set, report *config.Report) {
	exists := map[string]bool{"": true}
	for _, doc := range docs.Bootstraps {
		exists[doc.Name] = true
	}
	saidOf := map[string]bool{} // by the template's name
	for _, t := range docs.Templates {
		if name := t.Spec.Credential.Bootstrap; !exists[name] && !strings.Contains(name, "$(") {
			report.Warnf(t.Origin, "spec.credential.bootstrap", missingBootstrap, name)
			saidOf[t.Name] = true
		}
	}
	for _, doc := range docs.Credentials {
		if !exists[doc.Spec.Bootstrap] && !saidOf[doc.Template] {
			report.Warnf(doc.Origin, "spec.bootstrap", missingBootstrap, doc.Spec.Bootstrap)
		}
	}
}
