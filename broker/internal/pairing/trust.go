package pairing

import (
	"slices"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/text/pemfile"
)

// agreedCAs returns, for each host name, the certificates that every tenant that pairs it names for it.
//
// A request with no placeholder does not say whose it is. If one tenant's CA counted alone,
// that tenant could pose as the host to another tenant's own key.
func agreedCAs(entries []*snapshot.Entry) map[string][]string {
	tenants := map[string][]*snapshot.Entry{}
	for _, entry := range entries {
		tenants[entry.Doc.Tenant] = append(tenants[entry.Doc.Tenant], entry)
	}
	agreed := map[string][]string{}
	parsed := bundles{}
	for _, credentials := range tenants {
		for name, named := range namedCAs(credentials, parsed) {
			if others, shared := agreed[name]; shared {
				named = intersection(named, others)
			}
			agreed[name] = named
		}
	}
	return agreed
}

// namedCAs returns an entry for each host name that one tenant pairs, with the certificates that it names for it.
func namedCAs(credentials []*snapshot.Entry, parsed bundles) map[string][]string {
	named := map[string][]string{}
	for _, entry := range credentials {
		certificates := parsed.certificates(entry.Doc.Spec.CABundle)
		for _, url := range urlsOf(entry) {
			named[url.Host()] = union(named[url.Host()], certificates)
		}
	}
	return named
}

// bundles has the certificates of each caBundle, since many Credentials have the same one.
type bundles map[string][]string

// certificates returns a sorted set, in DER.
func (b bundles) certificates(caBundle string) []string {
	set, known := b[caBundle]
	if known || caBundle == "" {
		return set
	}
	for _, der := range pemfile.DER([]byte(caBundle)) {
		set = insert(set, string(der))
	}
	b[caBundle] = set
	return set
}

// union and intersection take and return sorted sets. They change neither argument, and may return one.
func union(a, b []string) []string {
	if len(a) == 0 || slices.Equal(a, b) {
		return b
	}
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

func intersection(a, b []string) (both []string) {
	if slices.Equal(a, b) {
		return a
	}
	for _, value := range b {
		if _, found := slices.BinarySearch(a, value); found {
			both = append(both, value)
		}
	}
	return both
}
