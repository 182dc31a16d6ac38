package googlename

import "strings"

// ProjectOf returns the project that a service account's address names. It is empty for an empty address.
func ProjectOf(address string) string {
	_, domain, _ := strings.Cut(address, "@")
	return strings.TrimSuffix(domain, ".iam.gserviceaccount.com")
}
