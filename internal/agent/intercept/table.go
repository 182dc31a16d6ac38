package intercept

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unique"

	"google.golang.org/protobuf/proto"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/endpoint"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

// A table is one list of paired hosts. Once it is complete, it never changes.
type table struct {
	origins map[string]*protocol.Host
	// names has an entry for each host name or address, with the CAs that count for it.
	names map[string]*caSet
}

// A caSet is some CA certificates, in DER. Successive tables share their text.
type caSet struct{ certificates []unique.Handle[string] }

func (s *caSet) list() []unique.Handle[string] {
	if s == nil {
		return nil
	}
	return s.certificates
}

// A tableBuilder makes a table from the parts of a list.
type tableBuilder struct {
	// room is how many more bytes the list may have.
	room         int64
	origins      map[string]*protocol.Host
	certificates []unique.Handle[string]
	// sets has each set once, by its indexes, since most hosts have the same one.
	sets map[string]*caSet
	cas  map[string]*caSet // by origin
}

func newTableBuilder(maxBytes int64) *tableBuilder {
	return &tableBuilder{
		room: maxBytes, origins: map[string]*protocol.Host{}, sets: map[string]*caSet{}, cas: map[string]*caSet{},
	}
}

func (b *tableBuilder) add(part *pb.WatchHostsResponse) error {
	b.room -= int64(proto.Size(part))
	if b.room < 0 {
		return errors.New("the list of hosts is over an eighth of the agent's memory; raise --memory-limit")
	}
	for _, der := range part.GetCertificates() {
		b.certificates = append(b.certificates, unique.Make(string(der)))
	}
	for _, paired := range part.GetHosts() {
		if err := b.addHost(paired); err != nil {
			return err
		}
	}
	return nil
}

func (b *tableBuilder) addHost(paired *pb.PairedHost) error {
	origin, err := endpoint.Parse(paired.GetOrigin()) // This also keeps all but a name out of the hosts file.
	if err != nil || origin.Path() != "" {
		return errors.New("the list of hosts has one that is not an origin")
	}
	key := origin.String()
	host := b.origins[key]
	if host == nil {
		host = &protocol.Host{Origin: origin}
		b.origins[key] = host
	}
	host.Providers = append(host.Providers, paired.GetProviders()...)
	host.LoginURLs = append(host.LoginURLs, paired.GetLoginUrls()...)
	host.TokenHeaders = append(host.TokenHeaders, paired.GetTokenHeaders()...)
	if len(paired.GetCaIndexes()) == 0 {
		return nil
	}
	set, err := b.setOf(paired.GetCaIndexes())
	if earlier := b.cas[key]; earlier != nil {
		set = &caSet{slices.Concat(earlier.list(), set.list())}
	}
	b.cas[key] = set
	return err
}

func (b *tableBuilder) setOf(indexes []uint32) (*caSet, error) {
	key := fmt.Sprint(indexes)
	if known := b.sets[key]; known != nil {
		return known, nil
	}
	set := &caSet{}
	for _, index := range indexes {
		if int64(index) >= int64(len(b.certificates)) {
			return nil, errors.New("the list of hosts refers to a certificate that it lacks")
		}
		set.certificates = append(set.certificates, b.certificates[index])
	}
	b.sets[key] = set
	return set, nil
}

func (b *tableBuilder) table() *table {
	t := &table{origins: b.origins, names: make(map[string]*caSet, len(b.origins))}
	for key, host := range b.origins {
		t.names[host.Origin.Host()] = b.cas[key] // All origins with one name have the same CAs.
	}
	return t
}

// hostNames returns the paired hosts in order: the names, and apart from them the IP addresses.
func (t *table) hostNames() (names, addresses []string) {
	for _, name := range slices.Sorted(maps.Keys(t.names)) {
		if isAddress(name) {
			addresses = append(addresses, name)
		} else {
			names = append(names, name)
		}
	}
	return names, addresses
}

// ports returns those of the origins that have a name.
func (t *table) ports() []uint16 {
	ports := map[uint16]bool{}
	for _, host := range t.origins {
		if !isAddress(host.Origin.Host()) {
			ports[portOf(host.Origin)] = true
		}
	}
	return slices.Collect(maps.Keys(ports))
}

func isAddress(host string) bool {
	_, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return err == nil
}

func portOf(origin endpoint.URL) uint16 {
	scheme, authority, _ := strings.Cut(origin.Origin(), "://")
	port, err := strconv.ParseUint(strings.TrimPrefix(authority, origin.Host()+":"), 10, 16)
	switch {
	case err == nil:
		return uint16(port)
	case scheme == "http":
		return 80
	default:
		return 443
	}
}
