package config

import "strings"

// OnlyRelays reports whether nothing of the Credential is handed out under one of its callers' entries.
func (c *Credential) OnlyRelays(entry Caller) bool { return entry.Profile != "" || c.OnlyRelayed() }

// MaySpanTenants reports whether the subject has a wildcard where tenants' subjects differ.
func (c Caller) MaySpanTenants() bool { return strings.Contains(c.tenantPart(), "*") }

// tenantPart returns the part of the subject that tells tenants apart. For a service account that is only the
// namespace, since whoever has a namespace chooses the names of its accounts.
func (c Caller) tenantPart() string {
	account, isAccount := strings.CutPrefix(c.Subject, "system:serviceaccount:")
	if !isAccount {
		return c.Subject
	}
	namespace, _, _ := strings.Cut(account, ":")
	return namespace
}
