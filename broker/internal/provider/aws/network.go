package aws

import (
	"net/netip"
	"regexp"
	"slices"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

var vpcEndpointForm = regexp.MustCompile(`^vpce-[0-9a-f]+$`)

// neverPublic has the ranges that no request reaches AWS from, so that aws:SourceIp is never in them.
var neverPublic = []string{
	"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16",
	"198.18.0.0/15", "224.0.0.0/3", "::/8", "fc00::/7", "fe80::/9", "ff00::/8",
}

// confineNetwork writes one statement, so that a request may come from either list.
func (c checker) confineNetwork() []statement {
	spec := c.doc.Spec.AWS
	when := condition{}
	if spec.SourceIPs != nil {
		c.each("sourceIPs", spec.SourceIPs, "an address or a range, such as 203.0.113.0/24", func(s string) bool {
			return parseRange(s).IsValid()
		})
		c.sourceIPsCanMatch()
		when["NotIpAddress"] = map[string]any{"aws:SourceIp": spec.SourceIPs}
	}
	if spec.SourceVPCEndpoints != nil {
		c.each("sourceVPCEndpoints", spec.SourceVPCEndpoints,
			"the id of a VPC endpoint, such as vpce-0a1b2c3d", vpcEndpointForm.MatchString)
		when["StringNotEquals"] = map[string]any{"aws:SourceVpce": spec.SourceVPCEndpoints}
	}
	if len(when) == 0 {
		return nil
	}
	when["BoolIfExists"] = map[string]any{"aws:ViaAWSService": "false"}
	return []statement{{Action: "*", Condition: when}}
}

func (c checker) each(field string, list []string, what string, valid func(string) bool) {
	if len(list) == 0 {
		c.errorf(field, "is empty; list %s, or remove the field to set no limit", what)
	}
	for i, s := range list {
		if !valid(s) {
			c.errorf(item(field, i), "must be %s", what)
		}
	}
}

// parseRange takes an address as a range of one. It returns the zero Prefix for anything else.
func parseRange(text string) netip.Prefix {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return netip.PrefixFrom(addr, addr.BitLen())
	}
	prefix, _ := netip.ParsePrefix(text)
	return prefix
}

func isNeverPublic(text string) bool {
	prefix := parseRange(text)
	return slices.ContainsFunc(neverPublic, func(outerText string) bool {
		outer := parseRange(outerText)
		return outer.Bits() <= prefix.Bits() && outer.Contains(prefix.Addr())
	})
}

func (c checker) sourceIPsCanMatch() {
	spec := c.doc.Spec.AWS
	isPublic := func(text string) bool { return !isNeverPublic(text) }
	warn := c.report.Warnf
	if spec.SourceVPCEndpoints != nil || slices.ContainsFunc(spec.SourceIPs, isPublic) {
		warn = c.report.Advisef // Sessions work from the other entries.
	}
	for i, text := range spec.SourceIPs {
		if isNeverPublic(text) {
			warn(c.doc.Origin, item("spec.aws.sourceIPs", i),
				"is private or reserved and can never match, since AWS sees only a public address; "+
					"list the NAT gateway's, or a VPC endpoint in sourceVPCEndpoints")
		}
	}
	for _, url := range c.doc.Endpoints {
		if awsname.ParseHost(url.Host()).Private && spec.SourceVPCEndpoints == nil {
			c.warnf("sourceIPs", "can never match a call to %s, since a call through a VPC endpoint has no "+
				"aws:SourceIp; list its id in sourceVPCEndpoints", url)
		}
	}
}
