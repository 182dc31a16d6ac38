package config

// maxPlaceholderVersions bounds the broker's index of placeholders.
const maxPlaceholderVersions = 4

var firstVersion = []int{1}

// PlaceholderVersions returns the versions of the placeholder that are accepted, the current one first.
func (c *Credential) PlaceholderVersions() []int {
	if len(c.Spec.PlaceholderVersions) == 0 {
		return firstVersion
	}
	return c.Spec.PlaceholderVersions
}

func (c *Credential) checkPlaceholderVersions(r *Report) {
	const field = "spec.placeholderVersions"
	versions := c.Spec.PlaceholderVersions
	if versions != nil && (len(versions) == 0 || len(versions) > maxPlaceholderVersions) {
		r.Errorf(c.Origin, field, "must list 1 to %d numbers, the current one first, such as [2, 1]", maxPlaceholderVersions)
	}
	for i, version := range versions {
		if version < 1 {
			r.Errorf(c.Origin, index(field, i), "must be 1 or more")
		}
	}
}
