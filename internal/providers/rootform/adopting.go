package rootform

import "slices"

// AnyWants reports whether a key can bear on the root of any provider.
func AnyWants(key string) bool {
	return slices.ContainsFunc(vocabularies, func(v *vocabulary) bool { return Wants(v.provider, key) })
}

// Login returns the fields that are set, and that say who logs in or prove it. The value is true for a secret.
func (r *Root) Login() map[string]bool {
	fields := map[string]bool{}
	for name, s := range r.fields {
		if isSecret := r.vocabulary.isSecret(s.term); isSecret || s.term.isIdentity {
			fields[name] = isSecret
		}
	}
	return fields
}

// PinnedCAs returns the separate keys that hold CAs. A controller that finds one trusts no other.
func (r *Root) PinnedCAs() (keys []string) {
	for _, s := range r.settings {
		if s.format == nil && s.isSet() && s.term.refusal == noCertificate {
			keys = append(keys, s.key)
		}
	}
	return keys
}

// IsWorkloadIdentity reports whether the login is by a token that the platform keeps renewing.
func (r *Root) IsWorkloadIdentity() bool {
	isExternal := googleKeyIn(r.Get("SERVICE_ACCOUNT").Reveal()).Type == "external_account"
	namesFile := r.stated["FEDERATED_TOKEN_FILE"] || r.stated["WEB_IDENTITY_TOKEN_FILE"]
	return isExternal || namesFile || r.has("FEDERATED_TOKEN")
}
