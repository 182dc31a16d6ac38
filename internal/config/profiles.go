package config

import (
	"maps"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// maxAddedOperations bounds what a Credential adds to one profile, since a relayed call may be compared with each.
const maxAddedOperations = 200

// ProfileCloud returns the name under which the Credential's API has its profiles, if it has any.
func (c *Credential) ProfileCloud() string {
	if c.Spec.HTTP != nil {
		return c.Spec.HTTP.API
	}
	return c.Provider()
}

// ProfileAllows reports whether a profile, with what the Credential adds to it, covers an operation.
func (c *Credential) ProfileAllows(profile, operation string) bool {
	return profiles.Allows(c.ProfileCloud(), profile, operation, c.Spec.AddToProfiles[profile]...)
}

// OperationOf returns the name of a relayed call, or "" if only the provider can tell it.
func (c *Credential) OperationOf(method string, target endpoint.Target) string {
	if c.Spec.HTTP == nil {
		return ""
	}
	return profiles.RequestName("", method, target.Path())
}

// UsesProfile reports whether any caller's entry has a profile.
func (c *Credential) UsesProfile(profile string) bool {
	return slices.ContainsFunc(c.Spec.Callers, func(caller Caller) bool { return caller.Profile == profile })
}

func (c *Credential) checkProfiles(r *Report) {
	for i, caller := range c.Spec.Callers {
		if caller.Profile != "" {
			c.checkProfileName(index("spec.callers", i)+".profile", caller.Profile, r)
		}
	}
	for _, profile := range slices.Sorted(maps.Keys(c.Spec.AddToProfiles)) {
		field, added := "spec.addToProfiles."+printable.Clip(profile, 63), c.Spec.AddToProfiles[profile]
		if !c.checkProfileName(field, profile, r) {
			continue
		}
		if len(added) > maxAddedOperations {
			r.Errorf(c.Origin, field, "has more than the limit of %d operations; use a * for some", maxAddedOperations)
			continue
		}
		if !c.UsesProfile(profile) {
			r.Warnf(c.Origin, field, "has no effect, since no entry of spec.callers has that profile; remove it")
		}
		for i, pattern := range added {
			c.checkAddedOperation(index(field, i), pattern, r)
		}
	}
}

func (c *Credential) checkProfileName(field, profile string, r *Report) (ok bool) {
	switch {
	case !slices.Contains(profiles.Names(), profile):
		r.Errorf(c.Origin, field, "is no profile; use one of %s", strings.Join(profiles.Names(), ", "))
	case !profiles.Has(c.ProfileCloud()):
		r.Errorf(c.Origin, field, "needs an API that has profiles, which are %s; "+
			"name yours in spec.http.api, or list its calls in spec.rules", strings.Join(profiles.Clouds(), ", "))
	default:
		return true
	}
	return false
}

func (c *Credential) checkAddedOperation(field, pattern string, r *Report) {
	if err := profiles.Check(c.ProfileCloud(), pattern); err != nil {
		r.Errorf(c.Origin, field, "%v", err)
		return
	}
	_, path, _ := strings.Cut(pattern, " ")
	if api := knownapi.Named(c.ProfileCloud()); api != nil && api.Refuses(splitPath(path)) {
		r.Errorf(c.Origin, field, "makes or shows a credential, so the broker never relays it; remove it")
	}
}

// refuseProfiles is for the callers of a document that is no Credential.
func refuseProfiles(at Origin, callers []Caller, r *Report) {
	for i, caller := range callers {
		if caller.Profile != "" {
			r.Errorf(at, index("spec.callers", i)+".profile",
				"limits calls to a cloud, so only a Credential's callers can have one; remove it")
		}
	}
}
