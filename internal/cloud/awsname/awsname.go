// Package awsname reads the names that AWS gives to regions, hosts and roles.
package awsname

import (
	"regexp"
	"slices"
	"strings"
)

type partition struct {
	name, regionPrefix string
	// globalRegion is what a global endpoint, such as IAM's, is signed for.
	globalRegion string
	// domain ends the partition's usual host names, and dualStackDomain those that have IPv6 too.
	domain, dualStackDomain string
}

// The commercial partition has every region that no other has, so it comes last.
var partitions = []partition{
	{"aws-cn", "cn-", "cn-northwest-1", "amazonaws.com.cn", "api.amazonwebservices.com.cn"},
	{"aws-us-gov", "us-gov-", "us-gov-west-1", "amazonaws.com", "api.aws"},
	{"aws-eusc", "eusc-", "eusc-de-east-1", "amazonaws.eu", "api.amazonwebservices.eu"},
	{"aws-iso", "us-iso-", "us-iso-east-1", "c2s.ic.gov", "api.aws.ic.gov"},
	{"aws-iso-b", "us-isob-", "us-isob-east-1", "sc2s.sgov.gov", "api.aws.scloud"},
	{"aws-iso-e", "eu-isoe-", "eu-isoe-west-1", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"},
	{"aws-iso-f", "us-isof-", "us-isof-south-1", "csp.hci.ic.gov", "api.aws.hci.ic.gov"},
	{"aws", "", "us-east-1", "amazonaws.com", "api.aws"},
}

// defaultRegions are on in every commercial account. An account must opt in to each region that is newer than these.
var defaultRegions = []string{
	"ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-south-1", "ap-southeast-1", "ap-southeast-2",
	"ca-central-1", "eu-central-1", "eu-north-1", "eu-west-1", "eu-west-2", "eu-west-3", "sa-east-1",
	"us-east-1", "us-east-2", "us-west-1", "us-west-2",
}

var (
	regionForm = regexp.MustCompile(`^[a-z]{2,4}(-[a-z]{2,16}){1,2}-\d{1,2}$`)
	arnForm    = regexp.MustCompile(`^arn:([a-z-]+):iam::(\d{12}|aws):(role|policy)/([\w+=,.@*/-]*[\w+=,.@*-])$`)
)

// IsRegion reports whether s has the form of a region's name.
func IsRegion(s string) bool { return regionForm.MatchString(s) }

// IsOptIn reports whether a region is off until an account enables it.
func IsOptIn(region string) bool {
	return Partition(region) == "aws" && !slices.Contains(defaultRegions, region)
}

// GlobalRegion returns what a call to a service's global endpoint is signed for, in the partition of a region.
func GlobalRegion(service, region string) string {
	p := partitionOf(region)
	if p.name == "aws-cn" && service == "iam" {
		return "cn-north-1"
	}
	return p.globalRegion
}

// Partition returns the partition that a region is in.
func Partition(region string) string { return partitionOf(region).name }

func partitionOf(region string) partition {
	return partitions[slices.IndexFunc(partitions,
		func(p partition) bool { return strings.HasPrefix(region, p.regionPrefix) })]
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
