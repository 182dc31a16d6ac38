// Package aws mints confined STS sessions.
package aws

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sts/types"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/outbound"
)

// AWS's limits.
const (
	minTTL        = 15 * time.Minute
	maxTTL        = 12 * time.Hour
	maxChainedTTL = time.Hour
	maxTags       = 50
	maxPolicyARNs = 10
)

// comfortableTTL is the least that keeps a cached session clear of the last 15
// minutes, in which botocore refreshes on every call.
const comfortableTTL = 20 * time.Minute

var (
	externalIDForm = regexp.MustCompile(`^[\w+=,.@:/-]{2,}$`)
	tagForm        = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+@-]*$`)
)

// cloud is what all AWS Credentials share.
type cloud struct {
	clients *outbound.Clients
	ambient ambient
}

// New returns the provider. It reads the environment only for a Credential
// whose source is ambient.
func New(dial outbound.DialFunc, getenv func(string) string) provider.Provider {
	return &cloud{clients: outbound.NewClients(dial), ambient: ambient{getenv: getenv, dial: dial}}
}

// A minter is a Credential, checked and ready to be sent to STS.
type minter struct {
	doc     *config.Credential
	role    awsname.ARN
	client  func() *http.Client
	ambient *ambient

	homeRegion  string // for an endpoint that names none
	stsRegion   string
	stsEndpoint *string
	iamEndpoint *string
	reach       reach
	policyARNs  []types.PolicyDescriptorType
	tags        []types.Tag
}

func (c *cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.AWS
	m := &minter{doc: doc, ambient: &c.ambient, client: c.clients.Client(doc.Spec.CABundle)}
	check := checker{doc, report}
	if awsname.IsRole(spec.RoleARN) {
		m.role = awsname.ParseARN(spec.RoleARN)
	} else {
		check.errorf("roleARN", "must be the ARN of a role, such as arn:aws:iam::111122223333:role/machines")
	}
	if id := spec.ExternalID; id != "" && (!externalIDForm.MatchString(id) || len(id) > 1224) {
		check.errorf("externalID", "must be 2 to 1224 letters, digits and _+=,.@:/-")
	}
	check.ttl()
	m.reach = check.reach(m.role)
	if len(m.reach.regions) > 0 {
		m.homeRegion = m.reach.regions[0]
	}
	m.stsRegion, m.stsEndpoint = check.sts(m.role, m.homeRegion)
	check.sessionPolicy(m.role, m.reach)
	m.policyARNs = check.policyARNs(m.role)
	m.tags = check.tags()
	m.iamEndpoint = check.revoker(m.role, m.stsEndpoint)
	return m
}

// policy is written for each mint: kept, it would be a sixth of a tenant's memory. Prepare has reported its problems.
func (m *minter) policy() string {
	return checker{m.doc, &config.Report{}}.sessionPolicy(m.role, m.reach)
}

type checker struct {
	doc    *config.Credential
	report *config.Report
}

func (c checker) errorf(field, format string, args ...any) {
	c.report.Errorf(c.doc.Origin, "spec.aws."+field, format, args...)
}

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

func (c checker) ttl() {
	switch ttl := c.doc.TTL; {
	case ttl < minTTL || ttl > maxTTL:
		c.report.Errorf(c.doc.Origin, "spec.ttl", "must be from 15m to 12h for AWS")
	case ttl < comfortableTTL:
		c.report.Warnf(c.doc.Origin, "spec.ttl",
			"is so short that SDKs will refresh on every call, as some do with under 15 minutes left; use 20m or more")
	}
}

// reach is where a Credential's sessions may be used.
type reach struct {
	regions  []string // the first endpoint's comes first
	services []string // of the paired endpoints
}

func (c checker) reach(role awsname.ARN) reach {
	var r reach
	for _, url := range c.doc.Endpoints {
		host := awsname.ParseHost(url.Host())
		if role.Partition != "" && !host.In(role.Partition) {
			c.report.Errorf(c.doc.Origin, "spec.endpoints",
				"%s is outside the role's partition, %s; use an endpoint or a role of the same partition", url, role.Partition)
		}
		if host.Service == "sts" || host.Service == "iam" {
			c.report.Warnf(c.doc.Origin, "spec.endpoints",
				"%s lets a session gain access that is not confined, if its role allows that; "+
					"remove it unless the controller needs it", url)
		}
		r.services = append(r.services, host.Service)
		if host.Region != "" && !slices.Contains(r.regions, host.Region) {
			r.regions = append(r.regions, host.Region)
		}
	}
	for i, region := range c.doc.Spec.AWS.Regions {
		c.region(item("regions", i), region, role)
		if !slices.Contains(r.regions, region) {
			r.regions = append(r.regions, region)
		}
	}
	if n := len(c.doc.Endpoints); len(r.regions) == 0 && n > 0 && n == len(c.doc.Spec.Endpoints) {
		c.errorf("regions",
			"is required, since no endpoint names a region: list where sessions may be used, such as [eu-central-1]")
	}
	return r
}

func (c checker) region(field, region string, role awsname.ARN) {
	if !awsname.IsRegion(region) {
		c.errorf(field, "must be a region, such as eu-central-1")
	} else if role.Partition != "" && awsname.Partition(region) != role.Partition {
		c.errorf(field, "%s is outside the role's partition, %s; use a region or a role of the same partition", region,
			role.Partition)
	}
}

// sts returns the region to sign for, and the operator's STS endpoint if there is one.
func (c checker) sts(role awsname.ARN, home string) (region string, url *string) {
	spec := c.doc.Spec.AWS
	region = cmp.Or(spec.STSRegion, home)
	if spec.STSRegion != "" {
		c.region("stsRegion", region, role)
	}
	if spec.STSEndpoint == "" {
		return region, nil
	}
	parsed, err := endpoint.Parse(spec.STSEndpoint)
	if err != nil {
		c.errorf("stsEndpoint", "%v", err)
		return region, nil
	}
	host := awsname.ParseHost(parsed.Host())
	if role.Partition != "" && !host.In(role.Partition) {
		c.errorf("stsEndpoint", "is outside the role's partition, %s; remove it to use regional STS", role.Partition)
	} else if in := cmp.Or(host.Region, "us-east-1"); host.Service == "sts" && region != "" && in != region {
		c.report.Warnf(c.doc.Origin, "spec.aws.stsEndpoint",
			"is in %s and will refuse requests that are signed for %s; set stsRegion: %s", in, region, in)
	}
	return region, new(parsed.String())
}

func (c checker) policyARNs(role awsname.ARN) (out []types.PolicyDescriptorType) {
	arns := c.doc.Spec.AWS.PolicyARNs
	if len(arns) > maxPolicyARNs {
		c.errorf("policyARNs", "has more than AWS's limit of %d; merge some", maxPolicyARNs)
	}
	for i, text := range arns {
		if arn := awsname.ParseARN(text); arn.Kind != "policy" || strings.Contains(text, "*") {
			c.errorf(item("policyARNs", i),
				"must be the ARN of a managed policy, such as arn:aws:iam::111122223333:policy/machines")
		} else if role.Partition != "" &&
			(arn.Partition != role.Partition || arn.Account != role.Account && arn.Account != "aws") {
			c.errorf(item("policyARNs", i),
				"must be a policy of the role's account, or one of AWS's own in its partition")
		}
		out = append(out, types.PolicyDescriptorType{Arn: &text})
	}
	return out
}

func (c checker) tags() (out []types.Tag) {
	tags := c.doc.Spec.AWS.Tags
	if len(tags) > maxTags {
		c.errorf("tags", "has more than AWS's limit of %d; remove some", maxTags)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		folded, value := strings.ToLower(key), tags[key]
		switch {
		case key == "" || len([]rune(key)) > 128 || len([]rune(value)) > 256 || !tagForm.MatchString(key+value):
			c.errorf("tags",
				"%.128q: a key has 1 to 128, and a value up to 256, letters, digits, spaces and _.:/=+@-", key)
		case strings.HasPrefix(folded, "aws:") || seen[folded]:
			c.errorf("tags", "%q: a key may not begin with aws:, or differ from another only in case; rename it", key)
		}
		seen[folded] = true
		out = append(out, types.Tag{Key: &key, Value: &value})
	}
	return out
}
