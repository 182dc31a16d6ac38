package actions

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// imageHops is the hop limit of a launch that states none, if its image asks for IMDSv2. Otherwise it is 1.
const imageHops = 2

var (
	// optionless start machines, and have no parameters for their metadata options.
	optionless = list{
		"batch:CreateComputeEnvironment", "cloud9:CreateEnvironmentEC2",
		"ec2:ImportInstance", "ec2:RequestSpotFleet", "ec2:RequestSpotInstances", "ec2:RunScheduledInstances",
		"eks:CreateNodegroup",
		"elasticmapreduce:AddInstance*", "elasticmapreduce:RunJobFlow",
	}
	// accountDefaults decide for launches that do not pass the broker too.
	accountDefaults = list{"ec2:ModifyInstanceMetadataDefaults"}
)

// metadataSettings returns the names of the metadata limits that are set.
func (g *Guard) metadataSettings() []string {
	var names []string
	if g.doc.Spec.AWS.RequireIMDSv2 {
		names = append(names, "spec.aws.requireIMDSv2")
	}
	if g.doc.Spec.AWS.MaxHopLimit != nil {
		names = append(names, "spec.aws.maxHopLimit")
	}
	return names
}

// checkMetadataChange judges a call that is no launch. It may tighten a machine's options, but not loosen them.
func (g *Guard) checkMetadataChange(c *call, fields []field) error {
	settings := strings.Join(g.metadataSettings(), " or ")
	switch {
	case settings == "":
		return nil
	case optionless.has(c.Name):
		return g.refuse(c, "it cannot state metadata options, so the broker cannot apply %s; "+
			"launch with ec2:RunInstances, which can also ask for a spot instance", settings)
	case accountDefaults.has(c.Name):
		return g.refuse(c, "it could loosen every later launch; only a Credential without %s allows this call", settings)
	}
	loosens := func(f field) bool { return f.name == "httptokens" && f.value != "required" }
	if g.doc.Spec.AWS.RequireIMDSv2 && slices.ContainsFunc(fields, loosens) {
		return g.refuse(c, "it would allow IMDSv1; set HttpTokens to required, or remove spec.aws.requireIMDSv2")
	}
	return g.checkHops(c, fields)
}

// checkHops judges the hop limits that a call states.
func (g *Guard) checkHops(c *call, fields []field) error {
	most := g.doc.Spec.AWS.MaxHopLimit
	for _, f := range fields {
		if most == nil || f.name != "httpputresponsehoplimit" {
			continue
		}
		hops, err := strconv.Atoi(f.value)
		if err != nil || hops < 1 || strconv.Itoa(hops) != f.value {
			return g.refuse(c, "its metadata hop limit is no plain number from 1 to %d, "+
				"which spec.aws.maxHopLimit demands", *most)
		}
		if hops > *most {
			return g.refuse(c, "its metadata hop limit of %d is over %d; lower it, or raise spec.aws.maxHopLimit",
				hops, *most)
		}
	}
	return nil
}

func (g *Guard) checkLaunchHops(c *call, l launch, fields []field) error {
	most := g.doc.Spec.AWS.MaxHopLimit
	name := l.prefix + "MetadataOptions.HttpPutResponseHopLimit"
	if most != nil && !c.Params.Has(name) && (l.inherits(fields) || *most < imageHops) {
		return g.refuse(c, "the broker cannot see the hop limit that its template or image would give, "+
			"so it cannot apply spec.aws.maxHopLimit; state %s in the request", name)
	}
	return g.checkHops(c, fields)
}

// requireTokens makes a launch require IMDSv2. Every other byte of the body stays as it is.
func (g *Guard) requireTokens(c *call, l launch, fields []field) error {
	if !g.doc.Spec.AWS.RequireIMDSv2 {
		return nil
	}
	name := l.prefix + "MetadataOptions.HttpTokens"
	others := 0 // HttpTokens in another spelling, or MetadataOptions as one value
	for _, f := range fields {
		if f.name == "httptokens" || f.name == "metadataoptions" {
			others++
		}
	}
	if c.Params.Has(name) {
		others--
	}
	switch {
	case others > 0:
		return unclear("%s has metadata options under a name that AWS may read in another way; write %s", c.Name, name)
	case c.Params.Get(name) == "required":
		return nil
	case c.inURL:
		return g.refuse(c, "the broker cannot apply spec.aws.requireIMDSv2 to parameters in a URL; "+
			"POST them in the body, or set %s to required", name)
	}

	pairs := strings.Split(string(c.Body), "&")
	i := slices.IndexFunc(pairs, func(pair string) bool {
		escaped, _, _ := strings.Cut(pair, "=")
		key, _ := url.QueryUnescape(escaped) // The body has been parsed once.
		return key == name
	})
	if i < 0 {
		pairs = append(pairs, name+"=required")
	} else {
		pairs[i] = name + "=required"
	}
	c.Body = []byte(strings.Join(pairs, "&"))
	c.Params.Set(name, "required")
	return nil
}
