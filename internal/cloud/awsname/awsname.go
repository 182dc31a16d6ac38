// Package awsname reads the names that AWS gives to regions, hosts and roles.
package awsname

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type partition struct {
	name, regionPrefix string
	// domains end the partition's host names. The first is the usual one.
	domains []string
}

// The commercial partition has every region that no other has, so it comes last.
var partitions = []partition{
	{"aws-cn", "cn-", []string{"amazonaws.com.cn", "api.amazonwebservices.com.cn"}},
	{"aws-us-gov", "us-gov-", []string{"amazonaws.com", "api.aws"}},
	{"aws-eusc", "eusc-", []string{"amazonaws.eu", "api.amazonwebservices.eu"}},
	{"aws-iso", "us-iso-", []string{"c2s.ic.gov"}},
	{"aws-iso-b", "us-isob-", []string{"sc2s.sgov.gov"}},
	{"aws-iso-e", "eu-isoe-", []string{"cloud.adc-e.uk"}},
	{"aws-iso-f", "us-isof-", []string{"csp.hci.ic.gov"}},
	{"aws", "", []string{"amazonaws.com", "api.aws"}},
}

var (
	regionForm = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]{2,16}){1,2}-\d{1,2}$`)
	arnForm    = regexp.MustCompile(`^arn:([a-z-]+):iam::(\d{12}|aws):(role|policy)/([\w+=,.@*/-]*[\w+=,.@*-])$`)
)

// IsRegion reports whether s has the form of a region's name.
func IsRegion(s string) bool { return regionForm.MatchString(s) }

// Partition returns the partition that a region is in.
func Partition(region string) string { return partitionOf(region).name }

func partitionOf(region string) partition {
	return partitions[slices.IndexFunc(partitions,
		func(p partition) bool { return strings.HasPrefix(region, p.regionPrefix) })]
}

// EC2 returns the URL that an SDK calls for a region. Whatever in region could
// reshape the URL is percent-encoded, and so makes the endpoint invalid.
func EC2(region string) string { return regional("ec2", region) }

// STS is like EC2, for STS.
func STS(region string) string { return regional("sts", region) }

func regional(service, region string) string {
	var label strings.Builder
	for _, c := range []byte(region[:min(len(region), 200)]) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' {
			label.WriteByte(c)
		} else {
			_, _ = fmt.Fprintf(&label, "%%%02X", c)
		}
	}
	return "https://" + service + "." + label.String() + "." + partitionOf(region).domains[0]
}

// A Host is what the name of an AWS endpoint says.
type Host struct {
	Service string
	Region  string // empty for a global endpoint
	domain  string
}

// ParseHost reads a host name in lower case. It returns the zero Host for a name
// that is not AWS's.
func ParseHost(name string) Host {
	for _, p := range partitions {
		for _, domain := range p.domains {
			if rest, ok := strings.CutSuffix(name, "."+domain); ok {
				h := parseLabels(strings.Split(rest, "."))
				h.domain = domain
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
		case label == "vpce", label == "dualstack", label == "global", label == "us-gov":
		case h.Region == "" && IsRegion(label):
			h.Region = label
		default:
			h.Service = strings.TrimSuffix(label, "-fips")
			return h
		}
	}
	return h
}

// In reports whether the host can belong to a partition. A host that is not AWS's can.
func (h Host) In(name string) bool {
	return h.domain == "" || slices.ContainsFunc(partitions, func(p partition) bool {
		return p.name == name && slices.Contains(p.domains, h.domain) && (h.Region == "" || Partition(h.Region) == name)
	})
}

// An ARN names an IAM role or policy.
type ARN struct {
	Partition, Account string
	Kind               string // "role" or "policy"
	// Name has no path. It may hold a *, and so may the path.
	Name string
}

// ParseARN returns the zero ARN if s does not name an IAM role or policy.
func ParseARN(s string) ARN {
	if len(s) > 2048 {
		return ARN{}
	}
	m := arnForm.FindStringSubmatch(s)
	if m == nil || !slices.ContainsFunc(partitions, func(p partition) bool { return p.name == m[1] }) {
		return ARN{}
	}
	return ARN{Partition: m[1], Account: m[2], Kind: m[3], Name: m[4][strings.LastIndexByte(m[4], '/')+1:]}
}

// IsRole reports whether s is the ARN of one role.
func IsRole(s string) bool {
	arn := ParseARN(s)
	return arn.Kind == "role" && arn.Account != "aws" && len(arn.Name) <= 64 && !strings.Contains(s, "*")
}
