package awsname

import (
	"fmt"
	"slices"
	"strings"
)

// A Variant is one of the four kinds of endpoint that an SDK's settings choose among.
// The zero Variant is the usual one.
type Variant struct{ FIPS, DualStack bool }

// EC2 returns the URL that an SDK calls for a region. Whatever in region could
// reshape the URL is percent-encoded, and so makes the endpoint invalid.
func EC2(region string) string { return Variant{}.url("ec2", region) }

// IsEC2 reports whether a URL is that of EC2 in a region, in any variant.
func IsEC2(url, region string) bool {
	return url == ParseHost(strings.TrimPrefix(url, "https://")).url("ec2", region)
}

// STS is like EC2, for STS in this variant.
func (v Variant) STS(region string) string { return v.url("sts", region) }

func (v Variant) url(service, region string) string {
	var label strings.Builder
	for _, c := range []byte(region[:min(len(region), 200)]) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			label.WriteByte(c)
		} else {
			_, _ = fmt.Fprintf(&label, "%%%02X", c)
		}
	}
	p := partitionOf(region)
	domain := p.domain
	if v.DualStack {
		domain = p.dualStackDomain
	}
	usualIsFIPS := p.name == "aws-us-gov" && !v.DualStack
	if v.FIPS && !usualIsFIPS {
		service += "-fips"
	}
	return "https://" + service + "." + label.String() + "." + domain
}

// A Host is what the name of an AWS endpoint says.
type Host struct {
	Service string
	Region  string // empty for a global endpoint
	Variant
	// Private says that the name is a VPC endpoint's.
	Private bool

	domain   string
	govCloud bool
}

// ParseHost reads a host name in lower case. It returns the zero Host for a name
// that is not AWS's.
func ParseHost(name string) Host {
	for _, p := range partitions {
		for _, domain := range []string{p.domain, p.dualStackDomain} {
			if rest, ok := strings.CutSuffix(name, "."+domain); ok {
				h := parseLabels(strings.Split(rest, "."))
				h.domain = domain
				h.DualStack = h.DualStack || domain == p.dualStackDomain
				return h
			}
		}
	}
	return Host{}
}

// parseLabels reads from the right, since customers choose the labels on the left.
func parseLabels(labels []string) Host {
	var h Host
	for _, label := range slices.Backward(labels) {
		switch {
		case label == "global":
		case label == "vpce":
			h.Private = true
		case label == "dualstack":
			h.DualStack = true
		case label == "us-gov":
			h.govCloud = true
		case h.Region == "" && IsRegion(label):
			h.Region = label
		default:
			h.Service, h.FIPS = strings.CutSuffix(label, "-fips")
			return h
		}
	}
	return h
}

// In reports whether the host can belong to a partition. A host that is not AWS's can.
func (h Host) In(name string) bool {
	return h.domain == "" || slices.ContainsFunc(partitions, func(p partition) bool {
		return p.name == name && p.has(h.domain) && (h.Region == "" || Partition(h.Region) == name)
	})
}

func (p partition) has(domain string) bool { return domain == p.domain || domain == p.dualStackDomain }

// SigningRegion returns the region that calls to the host are signed for. It is empty for a host that is not AWS's.
func (h Host) SigningRegion() string {
	if h.Region != "" || h.Service == "" {
		return h.Region
	}
	for _, p := range partitions {
		// GovCloud shares the commercial domains, and marks its global endpoints with a label.
		if p.has(h.domain) && h.govCloud == (p.name == "aws-us-gov") {
			return GlobalRegion(h.Service, p.globalRegion)
		}
	}
	return ""
}
