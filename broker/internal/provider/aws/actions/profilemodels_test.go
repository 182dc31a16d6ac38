//go:build e2e

package actions

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/providers/profiles"
)

func TestModelsHaveEveryActionOfTheProfiles(t *testing.T) {
	files, known := modelFiles(t), map[string]bool{}
	for _, api := range []string{
		"autoscaling", "ec2", "efs", "eks", "elb", "elbv2", "events", "iam", "resourcegroupstaggingapi", "route53", "s3",
		"sagemaker", "secretsmanager", "sqs", "ssm", "sts",
	} {
		m := readModel(t, files[api])
		for name := range m.Operations {
			known[m.Metadata.name()+":"+name] = true
		}
	}
	for _, profile := range profiles.Names() {
		for _, action := range profiles.Patterns("aws", profile) {
			if !known[action] {
				t.Errorf("%s of %s is in none of the models", action, profile)
			}
		}
	}
}

func TestModelsAgreeWithTheWritesToIAM(t *testing.T) {
	m := readModel(t, modelFiles(t)["iam"])
	setsTrust := regexp.MustCompile(`AssumeRolePolicy`)
	found := 0
	for name, operation := range m.Operations {
		write, isJudged := iamWrites["iam:"+strings.ToLower(name)]
		if !isJudged {
			continue
		}
		found++
		members := m.Shapes[operation.Input.Shape].Members
		for _, parameter := range []string{roleName, profileName} {
			if _, has := members[parameter]; has != slices.Contains(write.names, parameter) {
				t.Errorf("the model and iamWrites disagree on the %s of %s", parameter, name)
			}
		}
		_, hasTrust := members[write.trust]
		if hasTrust != (setsTrust.MatchString(name) || m.holds(operation.Input.Shape, setsTrust, map[string]bool{})) {
			t.Errorf("the model and iamWrites disagree on the trust policy of %s", name)
		}
	}
	if found != len(iamWrites) {
		t.Errorf("the model has %d of the %d writes", found, len(iamWrites))
	}
}
