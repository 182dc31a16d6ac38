// Package aws mints confined STS sessions, and relays calls to AWS.
//
// A relayed call is verified against the placeholder (placeholder.go), judged by the package actions, and signed
// again (relay.go). The key that signs is a session of the Credential's role (mint.go), the root itself if there
// is no role (barekey.go), or a session of a role that the caller has assumed (assume.go).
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
	"github.com/credbroker/credbroker/broker/internal/provider/aws/actions"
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

// A minter is a Credential and one of its roles, checked and ready to be sent to STS.
// Prepare returns it as an ownRole or a bareKey. As it is, it serves a role of spec.aws.assumeRoles.
type minter struct {
	doc       *config.Credential
	roleARN   string // empty for a bare key
	client    func() *http.Client
	transport func() http.RoundTripper
	ambient   *ambient
	guard     *actions.Guard

	homeRegion  string // for an endpoint that names none
	stsRegion   string
	stsEndpoint *string
	reach       reach
	policyARNs  []types.PolicyDescriptorType
	tags        []types.Tag
}

func (c *cloud) Prepare(doc *config.Credential, report *config.Report) provider.Minter {
	spec := doc.Spec.AWS
	m := &minter{
		doc: doc, roleARN: spec.RoleARN, ambient: &c.ambient, guard: actions.New(doc, report),
		client: c.clients.Client(doc.Spec.CABundle), transport: c.clients.Relay(doc.Spec.CABundle),
	}
	check := checker{doc, report}
	role := check.firstRole()
	if id := spec.ExternalID; id != "" && (!externalIDForm.MatchString(id) || len(id) > 1224) {
		check.errorf("externalID", "must be 2 to 1224 letters, digits and _+=,.@:/-")
	}
	check.ttl()
	m.reach = check.reach(role)
	m.homeRegion = m.reach.home(doc)
	m.stsRegion, m.stsEndpoint = check.sts(role, m.homeRegion)
	check.assumeRoles(role, m.reach)
	if hasRole(spec) {
		check.sessionPolicy(role, m.reach)
		m.policyARNs = check.policyARNs(role)
		m.tags = check.tags()
	}
	if spec.RoleARN == "" {
		check.bareKey()
		return bareKey{m}
	}
	return ownRole{minter: m, role: role, iamEndpoint: check.revoker(role, m.stsEndpoint)}
}

func hasRole(spec *config.AWS) bool { return spec.RoleARN != "" || len(spec.AssumeRoles) > 0 }

// policy is written for each mint: kept, it would be a sixth of a tenant's memory. Prepare has reported its problems.
func (m *minter) policy() string {
	return checker{m.doc, &config.Report{}}.sessionPolicy(awsname.ParseARN(m.roleARN), m.reach)
}

type checker struct {
	doc    *config.Credential
	report *config.Report
}

func (c checker) errorf(field, format string, args ...any) {
	c.report.Errorf(c.doc.Origin, "spec.aws."+field, format, args...)
}

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

const notARole = "must be the ARN of a role, such as arn:aws:iam::111122223333:role/machines"

// firstRole returns the role that sets the Credential's partition: its own, or else the first that it lists.
func (c checker) firstRole() awsname.ARN {
	switch spec := c.doc.Spec.AWS; {
	case awsname.IsRole(spec.RoleARN):
		return awsname.ParseARN(spec.RoleARN)
	case spec.RoleARN != "":
		c.errorf("roleARN", notARole)
	case len(spec.AssumeRoles) > 0:
		return awsname.ParseARN(spec.AssumeRoles[0])
	}
	return awsname.ARN{}
}

func (c checker) ttl() {
	switch ttl := c.doc.TTL; {
	case ttl < minTTL || ttl > maxTTL:
		c.report.Errorf(c.doc.Origin, "spec.ttl", "must be from 15m to 12h for AWS")
	case ttl < comfortableTTL && !c.doc.OnlyRelayed():
		c.report.Warnf(c.doc.Origin, "spec.ttl",
			"is so short that SDKs will refresh on every call, as some do with under 15 minutes left; use 20m or more")
	}
}

// reach is where a Credential's sessions may be used.
type reach struct {
	regions  []string // the first endpoint's comes first
	services []string // of the paired endpoints
}

// home returns the first region. A bare key may have none, and is then at home where its global endpoints are.
func (r reach) home(doc *config.Credential) string {
	switch {
	case len(r.regions) > 0:
		return r.regions[0]
	case hasRole(doc.Spec.AWS) || len(doc.Endpoints) == 0:
		return ""
	}
	return cmp.Or(globalRegion(doc.Endpoints[0].Host()), globalRegions["aws"])
}

func (c checker) reach(role awsname.ARN) reach {
	var r reach
	for _, url := range c.doc.Endpoints {
		host := awsname.ParseHost(url.Host())
		if role.Partition != "" && !host.In(role.Partition) {
			c.report.Errorf(c.doc.Origin, "spec.endpoints",
				"%s is outside the role's partition, %s; use an endpoint or a role of the same partition",
				url, role.Partition)
		}
		// The broker answers a relayed AssumeRole itself, so pairing STS for that gives sessions no more rights.
		onlyForRelay := host.Service == "sts" && (c.doc.OnlyRelayed() || len(c.doc.Spec.AWS.AssumeRoles) > 0)
		if !onlyForRelay {
			r.services = append(r.services, host.Service)
		}
		if !onlyForRelay && hasRole(c.doc.Spec.AWS) && (host.Service == "sts" || host.Service == "iam") {
			c.report.Warnf(c.doc.Origin, "spec.endpoints",
				"%s lets a session gain access that is not confined, if its role allows that; "+
					"remove it unless the controller needs it", url)
		}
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
	allRead := len(c.doc.Endpoints) > 0 && len(c.doc.Endpoints) == len(c.doc.Spec.Endpoints)
	if len(r.regions) == 0 && allRead && hasRole(c.doc.Spec.AWS) {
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
