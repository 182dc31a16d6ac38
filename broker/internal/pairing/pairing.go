// Package pairing works out the origins at which a caller's agent must answer, and the CAs that count for the
// requests that it passes on. The result names no Credential.
package pairing

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/snapshot"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// A List has the origins that are paired with one caller's relayed Credentials, in order.
type List struct {
	Hosts []Host
	// Certificates are in DER, each once.
	Certificates []string
}

// A Host is one origin. Its lists are sorted.
type Host struct {
	Origin                             string
	Providers, LoginURLs, TokenHeaders []string
	// CAs are places in the List's Certificates.
	CAs []uint32

	name string
}

// urlMemory is what one paired URL takes while a List is made, if no other has its host.
const urlMemory = 512

// Memory returns about the most bytes that NewList takes for these Credentials.
func Memory(docs []*config.Credential) (bytes int64) {
	for _, doc := range docs {
		bytes += int64((len(doc.Endpoints)+1)*urlMemory + len(doc.Spec.CABundle))
	}
	return bytes
}

// NewList returns the List for a caller's Credentials. It reads no root, and ignores suspensions:
// a placeholder must reach the agent to be told why it does not work.
func NewList(entries []*snapshot.Entry) *List {
	hosts := map[string]*Host{}
	for _, entry := range entries {
		addCredential(hosts, entry)
	}
	agreed := agreedCAs(entries)
	list := &List{Hosts: make([]Host, 0, len(hosts))}
	places := map[string]uint32{}
	for _, origin := range slices.Sorted(maps.Keys(hosts)) {
		host := hosts[origin]
		for _, certificate := range agreed[host.name] {
			if _, listed := places[certificate]; !listed {
				places[certificate] = uint32(len(places)) //nolint:gosec // No list is that long.
				list.Certificates = append(list.Certificates, certificate)
			}
			host.CAs = append(host.CAs, places[certificate])
		}
		list.Hosts = append(list.Hosts, *host)
	}
	return list
}

func addCredential(hosts map[string]*Host, entry *snapshot.Entry) {
	doc := entry.Doc
	for _, url := range urlsOf(entry) {
		host := hosts[url.Origin()]
		if host == nil {
			host = &Host{Origin: url.Origin(), name: url.Host()}
			hosts[url.Origin()] = host
		}
		host.Providers = insert(host.Providers, doc.Provider())
		if doc.Spec.HTTP != nil {
			host.TokenHeaders = insert(host.TokenHeaders, doc.Spec.HTTP.HeaderName())
		}
	}
	if login, ok := loginURL(entry); ok {
		host := hosts[login.Origin()]
		host.LoginURLs = insert(host.LoginURLs, login.String())
	}
}

// urlsOf returns all URLs that a Credential's clients call.
func urlsOf(entry *snapshot.Entry) []endpoint.URL {
	if login, ok := loginURL(entry); ok {
		return append(slices.Clip(entry.Doc.Endpoints), login)
	}
	return entry.Doc.Endpoints
}

func loginURL(entry *snapshot.Entry) (endpoint.URL, bool) {
	owner, ok := entry.Minter.(provider.LoginOwner)
	if !ok {
		return endpoint.URL{}, false
	}
	url := owner.LoginURL()
	return url, url != endpoint.URL{}
}

// insert adds a value to a sorted set.
func insert(set []string, value string) []string {
	i, found := slices.BinarySearch(set, value)
	if found {
		return set
	}
	return slices.Insert(set, i, value)
}

// A Digest tells Lists apart. No List has the zero Digest.
type Digest [sha256.Size]byte

// DigestOf lets a stream notice a change without keeping the List.
func DigestOf(l *List) Digest {
	hash := sha256.New()
	for _, host := range l.Hosts {
		_, _ = fmt.Fprintln(hash, host.Origin, host.Providers, host.LoginURLs, host.TokenHeaders, host.CAs)
	}
	for _, certificate := range l.Certificates {
		_, _ = fmt.Fprintln(hash, len(certificate), certificate)
	}
	return Digest(hash.Sum(nil))
}
