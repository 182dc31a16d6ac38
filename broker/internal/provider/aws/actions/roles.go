package actions

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
)

var (
	// roleMember matches the names of the members that pass a role, and profileMember those that pass a profile.
	roleMember    = regexp.MustCompile(`role(s|arns?|names?|identifier)?$`)
	profileMember = regexp.MustCompile(`instanceprofile(arn|name)?$`)
	iamARN        = regexp.MustCompile(`(?i)^\s*arn:[^:]*:iam:[^:]*:[^:]*:(role|instance-profile)/`)
	iamName       = regexp.MustCompile(`^[\w+=,.@-]{1,128}$`)

	// hiddenRoles pass a role in XML, or one that AWS chooses if the call names none.
	hiddenRoles = list{
		"ec2:ExportImage", "ec2:ImportImage", "ec2:ImportSnapshot",
		"s3:CreateBucketMetadataConfiguration", "s3:PutBucketNotificationConfiguration", "s3:PutBucketReplication",
		"s3:UpdateBucketMetadataAnnotationTableConfiguration",
	}
	addRoleToProfile = list{"iam:AddRoleToInstanceProfile"}
)

// checkRoles holds every role and instance profile in a call to passRoles. It finds them by
// their members' names and by their ARNs, so that it needs no list of the actions that pass one.
func (g *Guard) checkRoles(c *call, fields []field) error {
	allowed := g.doc.Spec.AWS.PassRoles
	switch {
	case allowed == nil:
		return nil
	case hiddenRoles.has(c.Name):
		return g.refuse(c, "the broker cannot see which role it passes, so it cannot apply spec.aws.passRoles; "+
			"only a Credential without that allows this call")
	case c.Service == "iam" && !addRoleToProfile.has(c.Name): // IAM's other calls name a role to manage it.
		return nil
	}
	for _, f := range fields {
		if f.value == "" || f.isLabel() {
			continue
		}
		isProfile := profileMember.MatchString(f.name) || profileMember.MatchString(f.parent)
		isPrincipal := strings.Contains(f.name, "principal") || strings.Contains(f.parent, "principal")
		isRole := roleMember.MatchString(f.name) || iamARN.MatchString(f.value) && !isPrincipal
		switch {
		case isProfile && c.Service == "iam": // Any profile may hold a listed role.
		case isProfile && !mayPass(allowed, strings.Replace(f.value, ":instance-profile/", ":role/", 1)):
			return g.refuse(c, "its instance profile does not have the name of a role in spec.aws.passRoles; "+
				"use a profile that has, or add arn:PARTITION:iam::ACCOUNT:role/PROFILE to that list")
		case !isProfile && isRole && !mayPass(allowed, f.value):
			return g.refuse(c, "it passes a role that is not in spec.aws.passRoles; "+
				"use a listed role, or add the role's ARN to that list")
		}
	}
	return nil
}

// isLabel reports whether the field belongs to a tag or a label, whose text means nothing to AWS.
func (f field) isLabel() bool {
	return slices.Contains([]string{"tag", "tags", "labels", "addorupdatelabels"}, f.parent) || f.top == "tags"
}

// mayPass reports whether a role, given by its ARN or its name, fits one of the patterns of ARNs.
func mayPass(patterns []string, role string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		name := path.Base(pattern)
		if arn := awsname.ParseARN(role); arn.Kind == "role" {
			// The name must fit by itself too, since some calls go by it and ignore the path.
			return iamName.MatchString(arn.Name) && glob(pattern, role) && glob(name, arn.Name)
		}
		// A name is unique in its account, but does not show whether its role is under a path.
		needsPath := strings.Count(pattern, "/") > 1 && strings.Contains(name, "*")
		return iamName.MatchString(role) && !needsPath && glob(name, role)
	})
}
