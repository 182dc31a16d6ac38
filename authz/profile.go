package authz

import (
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// givesProfile reports whether an entry has a profile, and matches a subject. It does not look at conditions.
func givesProfile(entry config.Caller, issuer, subject string) bool {
	return entry.Profile != "" && entry.Issuer == issuer && matchSubject(entry.Subject, subject)
}

// profilesIn returns the profiles of all the Credential's entries that admit the caller, in order and each once.
func (c Caller) profilesIn(doc *config.Credential) (names []string) {
	for _, entry := range doc.Spec.Callers {
		if givesProfile(entry, c.issuer, c.subject) && c.unmet(entry) == "" {
			names = append(names, entry.Profile)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// unmetProfile says why the caller fails its first entry that has a profile, or returns "".
// Failing a condition must not free a caller from its profile.
func (c Caller) unmetProfile(doc *config.Credential) string {
	for _, entry := range doc.Spec.Callers {
		if givesProfile(entry, c.issuer, c.subject) {
			return c.unmet(entry)
		}
	}
	return ""
}

// OnlyRelayed reports whether nothing of a Credential is ever handed out to this caller.
func (c Caller) OnlyRelayed(doc *config.Credential) bool {
	return doc.OnlyRelayed() || len(c.profilesIn(doc)) > 0 || c.unmetProfile(doc) != ""
}

// Profiles returns those of all the caller's entries in the Credential. If there are any, a call must be in one of
// them, even if another of the caller's entries has no profile.
func (g Grant) Profiles() []string {
	if g.credential == nil {
		return nil
	}
	return g.caller.profilesIn(g.credential)
}

// CheckOperation refuses an operation if the caller has profiles, and none of them lists it.
func (g Grant) CheckOperation(operation string) *fault.Error {
	return checkOperation(g.credential, g.Profiles(), operation)
}

func checkOperation(doc *config.Credential, profiles []string, operation string) *fault.Error {
	lists := func(profile string) bool { return doc.ProfileAllows(profile, operation) }
	switch {
	case len(profiles) == 0, slices.ContainsFunc(profiles, lists):
		return nil
	case operation == "":
		return fault.New(fault.RequestNotAllowed,
			"the broker cannot name this call's operation, and Credential %q holds the caller to %s; "+
				"only a caller with no profile can make it", doc.Name, profilesInWords(profiles))
	}
	return fault.New(fault.RequestNotAllowed,
		"%s is not in %s of Credential %q; to allow it, add it to spec.addToProfiles.%s",
		quoteOperation(operation), profilesInWords(profiles), doc.Name, profiles[0])
}

func profilesInWords(profiles []string) string {
	if len(profiles) == 1 {
		return "the profile " + profiles[0]
	}
	return "the profiles " + strings.Join(profiles, " and ")
}

// quoteOperation makes a name fit for a message, since it is taken from a caller's request.
func quoteOperation(name string) string { return printable.Clip(placeholder.Redact(name), 200) }
