package pairing

import (
	"crypto/sha256"
	"fmt"

	"github.com/credbroker/credbroker/broker/internal/snapshot"
)

// maxTallied bounds what a stream keeps between lists. A fleet has few footprints that many Credentials share.
const maxTallied = 256

// A footprint is a digest of all that a Credential adds to a List, apart from its tenant.
type footprint [sha256.Size]byte

func footprintOf(entry *snapshot.Entry) footprint {
	doc, header := entry.Doc, ""
	if doc.Spec.HTTP != nil {
		header = doc.Spec.HTTP.HeaderName()
	}
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q %q %q", doc.Provider(), header, doc.Spec.CABundle)
	for _, url := range doc.Endpoints {
		_, _ = fmt.Fprintf(hash, " %q", url.Origin())
	}
	if login, ok := loginURL(entry); ok {
		_, _ = fmt.Fprintf(hash, " login %q", login.String())
	}
	return footprint(hash.Sum(nil))
}

// A Tally tells, without a look at a caller's other Credentials, that a change leaves its List as it is.
//
// It counts the footprints that several Credentials have. It leaves out those with a host for which
// Credentials name different CAs, since there the List depends on which tenant has which Credential.
type Tally map[footprint]int

// NewTally returns the Tally for the List of these Credentials.
func NewTally(entries []*snapshot.Entry) (tally Tally) {
	if len(entries) < 2 {
		return nil
	}
	counts, examples := Tally{}, map[footprint]*snapshot.Entry{}
	bundleOf, disputed := map[string]string{}, map[string]bool{} // by host
	for _, entry := range entries {
		key := footprintOf(entry)
		counts[key]++
		examples[key] = entry
		for _, url := range urlsOf(entry) {
			if bundle, known := bundleOf[url.Host()]; known && bundle != entry.Doc.Spec.CABundle {
				disputed[url.Host()] = true
			}
			bundleOf[url.Host()] = entry.Doc.Spec.CABundle
		}
	}
	tally = Tally{}
	for key, count := range counts {
		isCounted := count > 1 && len(tally) < maxTallied
		for _, url := range urlsOf(examples[key]) {
			isCounted = isCounted && !disputed[url.Host()]
		}
		if isCounted {
			tally[key] = count
		}
	}
	return tally
}

// Replace notes that one of the caller's Credentials has changed. old is nil if it is new, and now is nil if it is
// gone. Replace reports whether the List is sure to be the same. If not, the Tally is good for nothing more.
func (t Tally) Replace(old, now *snapshot.Entry) bool {
	if old != nil && now != nil && old.Doc.Tenant == now.Doc.Tenant && footprintOf(old) == footprintOf(now) {
		return true
	}
	return (now == nil || t.add(footprintOf(now), +1)) && (old == nil || t.add(footprintOf(old), -1))
}

func (t Tally) add(key footprint, n int) bool {
	if t[key] == 0 {
		return false
	}
	t[key] += n
	return t[key] > 0
}
