package provider

import (
	"errors"
	"strings"
	"time"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/secret"
)

// CheckOnlyRelayed reports what is wrong with the source or the ttl of a Credential whose cloud has no short-lived
// credentials to hand out. The last two arguments are for messages, as in "kubevirt" and "a kubeconfig".
func CheckOnlyRelayed(doc *config.Credential, report *config.Report, cloud, itsRoot string) {
	if doc.Spec.From.Ambient != nil {
		report.Errorf(doc.Origin, "spec.from", "cannot be ambient for %s; name %s with envRef or secretRef", cloud, itsRoot)
	}
	if doc.TTL < time.Minute || doc.TTL > 12*time.Hour {
		report.Errorf(doc.Origin, "spec.ttl",
			"must be from 1m to 12h; for %s it is how long one lease records a caller's use", cloud)
	}
}

// CheckBasicUser refuses a root's USERNAME that is unfit for basic authentication.
func CheckBasicUser(name secret.Value) error {
	if strings.Contains(name.Reveal(), ":") {
		return errors.New("USERNAME has a colon, which basic authentication cannot carry")
	}
	return nil
}
