// Package aws mints confined STS sessions, and relays calls to AWS.
//
// A relayed call is verified against the placeholder (placeholder.go), judged by the package actions, and signed
// again (relay.go). The key that signs is a session of the Credential's role (mint.go), the root itself if there
// is no role (barekey.go), or a session of a role that the caller has assumed (assume.go).
package aws

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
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
)

// comfortableTTL is the least that keeps a cached session clear of the last 15
// minutes, in which botocore refreshes on every call.
const comfortableTTL = 20 * time.Minute

var externalIDForm = regexp.MustCompile(`^[\w+=,.@:/-]{2,}$`)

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
	m.stsRegion, m.stsEndpoint = check.sts(role, m.reach, m.homeRegion)
	check.assumeRoles(role, m.reach)
	if hasRole(spec) {
		policy := check.sessionPolicy(role, m.reach)
		m.policyARNs = check.policyARNs(role)
		m.tags = check.tags()
		check.tokenSize(policy)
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

func (c checker) warnf(field, format string, args ...any) {
	c.report.Warnf(c.doc.Origin, "spec.aws."+field, format, args...)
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
	return cmp.Or(awsname.ParseHost(doc.Endpoints[0].Host()).SigningRegion(), "us-east-1")
}

func (c checker) reach(role awsname.ARN) reach {
	var r reach
	for _, url := range c.doc.Endpoints {
		host := awsname.ParseHost(url.Host())
		if role.Partition != "" && !host.In(role.Partition) {
			c.report.Errorf(c.doc.Origin, "spec.endpoints",
				"%s is outside the role's partition, %s; use an endpoint or a role of the same partition",
				url, role.Partition)
		} else if host.Region != "" && !host.In(awsname.Partition(host.Region)) {
			c.report.Errorf(c.doc.Origin, "spec.endpoints",
				"%s has a domain that its region does not use; EC2 there is %s", url, awsname.EC2(host.Region))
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
func (c checker) sts(role awsname.ARN, r reach, home string) (region string, url *string) {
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
	isGlobal := host.Service == "sts" && host.Region == ""
	optIn := slices.IndexFunc(r.regions, awsname.IsOptIn)
	switch in := host.SigningRegion(); {
	case role.Partition != "" && !host.In(role.Partition):
		c.errorf("stsEndpoint", "is outside the role's partition, %s; remove it to use regional STS", role.Partition)
	case isGlobal && optIn >= 0 && hasRole(spec):
		c.warnf("stsEndpoint", "is the global endpoint, whose sessions do not work in an opt-in region such as %s "+
			"unless the account has chosen version 2 tokens; remove it to use regional STS", r.regions[optIn])
	case host.Service == "sts" && region != "" && awsname.Partition(in) != awsname.Partition(region):
		c.warnf("stsEndpoint", "is in another partition than %s; remove it to use regional STS", region)
	case host.Service == "sts" && region != "" && in != region:
		c.warnf("stsEndpoint", "is in %s and will refuse requests that are signed for %s; "+
			"remove it to use regional STS, or set stsRegion: %s", in, region, in)
	}
	return region, new(parsed.String())
}
