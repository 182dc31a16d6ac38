package actions

import (
	"slices"
	"strings"
)

// ec2Version is the only version of EC2's API that has metadata options.
const ec2Version = "2016-11-15"

var (
	// reads launch nothing and pass no role.
	reads = list{"*:Describe*", "*:Get*", "*:List*"}

	// delegations have AWS make further calls, from a template or a script that the broker does not read.
	delegations = list{
		"cloudcontrolapi:CreateResource", "cloudcontrolapi:UpdateResource",
		"cloudformation:Continue*", "cloudformation:Create*", "cloudformation:Execute*", "cloudformation:Import*",
		"cloudformation:Rollback*", "cloudformation:Update*",
		"elasticbeanstalk:Compose*", "elasticbeanstalk:Create*", "elasticbeanstalk:Rebuild*", "elasticbeanstalk:Update*",
		"servicecatalog:Execute*", "servicecatalog:ProvisionProduct", "servicecatalog:UpdateProvisionedProduct",
		"ssm:CreateAssociation*", "ssm:Register*", "ssm:Start*", "ssm:UpdateAssociation", "ssm:UpdateMaintenanceWindowTask",
	}

	// fromTemplates launch machines from a template or another machine, or choose the version that others launch.
	fromTemplates = list{
		"autoscaling:CreateAutoScalingGroup", "ec2:CreateFleet", "ec2:EnableFastLaunch", "ec2:ModifyLaunchTemplate",
	}
	// templateCalls name a template, and launch nothing from it.
	templateCalls = list{"*:Delete*"}
)

// A launch is an action that describes a machine, and can state its metadata options.
type launch struct {
	// prefix begins the names of the machine's parameters.
	prefix string
	// base begins, in lower case, those that name where the rest of the description comes from.
	base string
}

// launches are by their action, in lower case.
var launches = map[string]launch{
	"ec2:runinstances":                      {"", "launchtemplate"},
	"ec2:createlaunchtemplate":              {"LaunchTemplateData.", "sourceversion"},
	"ec2:createlaunchtemplateversion":       {"LaunchTemplateData.", "sourceversion"},
	"autoscaling:createlaunchconfiguration": {"", "instanceid"},
}

// inherits reports whether a launch takes what it leaves out from something that the broker cannot see.
func (l launch) inherits(fields []field) bool {
	return slices.ContainsFunc(fields, func(f field) bool { return strings.HasPrefix(f.top, l.base) })
}

// checkLimits holds a call to passRoles, requireIMDSv2 and maxHopLimit.
func (g *Guard) checkLimits(c *call) error {
	settings := g.limitSettings()
	if len(settings) == 0 || reads.has(c.Name) {
		return nil
	}
	unseen := func(what, fix string) error {
		return g.refuse(c, "the broker cannot see %s, so it cannot apply %s; %s",
			what, strings.Join(settings, " or "), fix)
	}
	const removeSettings = "only a Credential without that allows this call"
	if delegations.has(c.Name) {
		return unseen("the calls that AWS would make for it", removeSettings)
	}
	fields, ok := c.fields()
	if !ok && c.Service != "s3" && c.Service != "route53" { // Their XML is judged by its action alone.
		return unseen("the fields of its body", "send it as JSON of ordinary depth and size")
	}
	l, isLaunch := launches[strings.ToLower(c.Name)]
	namesOne := slices.ContainsFunc(fields, namesTemplate) && !isLaunch && !templateCalls.has(c.Name)
	if namesOne || fromTemplates.has(c.Name) {
		return unseen("the launch template or configuration that it uses", removeSettings)
	}

	if err := g.checkRoles(c, fields); err != nil {
		return err
	}
	if isLaunch {
		return g.checkLaunch(c, l, fields)
	}
	return g.checkMetadataChange(c, fields)
}

// limitSettings returns the names of the limits that are set.
func (g *Guard) limitSettings() []string {
	if g.doc.Spec.AWS.PassRoles == nil {
		return g.metadataSettings()
	}
	return append([]string{"spec.aws.passRoles"}, g.metadataSettings()...)
}

func namesTemplate(f field) bool {
	return !f.isLabel() && slices.ContainsFunc([]string{f.top, f.parent, f.name}, func(name string) bool {
		return strings.Contains(name, "launchtemplate") || name == "launchconfigurationname" ||
			name == "mixedinstancespolicy"
	})
}

// checkLaunch lets a launch inherit only if it states all that is limited, since a request overrides its template.
func (g *Guard) checkLaunch(c *call, l launch, fields []field) error {
	if c.Service == "ec2" && c.Params.Get("Version") != ec2Version {
		return unclear(
			"%s has no API version, or one that may ignore what the broker checks; use %s", c.Name, ec2Version)
	}
	profile := l.prefix + "IamInstanceProfile"
	statesProfile := c.Params.Get(profile+".Name") != "" || c.Params.Get(profile+".Arn") != ""
	if c.Service == "autoscaling" {
		statesProfile = c.Params.Get(profile) != ""
	}
	if l.inherits(fields) && !statesProfile && g.doc.Spec.AWS.PassRoles != nil {
		return g.refuse(c, "the broker cannot see the instance profile that it would inherit, "+
			"so it cannot apply spec.aws.passRoles; state %s in the request", profile)
	}
	if err := g.checkLaunchHops(c, l, fields); err != nil {
		return err
	}
	return g.requireTokens(c, l, fields)
}
