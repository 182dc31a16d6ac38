package actions

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
)

const (
	github   = iam + "oidc-provider/token.actions.githubusercontent.com"
	prefixed = `{"aws": {"iamPrefixes": ["kubernetes-"], "trustedPrincipals": ` +
		`["444455556666", "arn:aws:iam::777788889999:role/ci", "` + iam + `oidc-provider/oidc.example"]}}`
)

// profiled gives a request's caller a profile that lists everything, in the account 111122223333.
func profiled(r Request) Request {
	r.Profile = &Profile{
		Check:   func(string) *fault.Error { return nil },
		Account: func() (string, error) { return "111122223333", nil },
	}
	return r
}

func trusting(principal string) string {
	return `{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": ` +
		principal + `}]}`
}

func TestNoShippedActionIsAlwaysRefused(t *testing.T) {
	for _, profile := range profiles.Names() {
		for _, action := range profiles.Patterns("aws", profile) {
			var report config.Report
			checkAddition(document(t, bare), profile, action, &report)
			if problems := report.All(); len(problems) > 0 || strings.Contains(action, "*") {
				t.Errorf("%s in %s: %v", action, profile, problems)
			}
			if strings.HasPrefix(action, "iam:") && profile != profiles.Platform {
				t.Errorf("%s has %s", profile, action)
			}
		}
	}
}

func TestIAMWritesNeedAListedPrefix(t *testing.T) {
	const own, other = "kubernetes-a", "admin"
	for _, c := range []struct {
		request Request
		want    string
	}{
		{query(t, "iam:GetRole", "RoleName="+other), ""},
		{query(t, "iam:PutRolePolicy", "RoleName="+own), ""},
		{query(t, "iam:PutRolePolicy", "RoleName="+other), "spec.aws.iamPrefixes"},
		{query(t, "iam:PUTROLEPOLICY", "RoleName="+other), "spec.aws.iamPrefixes"},
		{query(t, "iam:DeleteRole", "RoleName=kubernetes-/"+other), "spec.aws.iamPrefixes"},
		{query(t, "iam:DeleteRole"), "needs the parameter RoleName"},
		{query(t, "iam:DeleteRole", "rolename="+own), "needs the parameter RoleName"},
		{query(t, "iam:DeleteRole", "RoleName="+own, "RoleName.1="+other), "needs the parameter RoleName"},
		{query(t, "iam:AddRoleToInstanceProfile", "RoleName="+own, "InstanceProfileName="+own), ""},
		{query(t, "iam:AddRoleToInstanceProfile", "RoleName="+other, "InstanceProfileName="+own), "its RoleName"},
		{query(t, "iam:AddRoleToInstanceProfile", "RoleName="+own, "InstanceProfileName="+other), "its InstanceProfileName"},
		{query(t, "iam:CreateUser", "UserName="+own), "only a caller with no profile"},
		{query(t, "iam:CreateOpenIDConnectProvider"), "only a caller with no profile"},
		{query(t, "cloudformation:CreateStack"), "only a caller with no profile"},
		{query(t, "iam:CreateAccessKey"), "a credential"},
		{request(t, "POST", "https://fis.eu-west-1.amazonaws.com/experiments", "{}"), "a profile allows only listed"},
	} {
		expect(t, guard(t, prefixed), profiled(c.request), c.want)
	}
	expect(t, guard(t, bare), profiled(query(t, "iam:DeleteRole", "RoleName="+own)), "spec.aws.iamPrefixes")
}

func TestAPrefixCoversTheNameBeforeItsLastDash(t *testing.T) {
	g := guard(t, `{"aws": {"iamPrefixes": ["kubernetes-abc-"]}}`)
	for name, want := range map[string]string{
		"kubernetes-abc": "", "kubernetes-abc-control-plane": "",
		"kubernetes-ab": "spec.aws.iamPrefixes", "kubernetes-abcd": "spec.aws.iamPrefixes",
	} {
		expect(t, g, profiled(query(t, "iam:DeleteRole", "RoleName="+name)), want)
	}
}

func TestNoRoleComesToTrustAnOutsider(t *testing.T) {
	const (
		outsider = "spec.aws.trustedPrincipals"
		twoWays  = "could be read in two ways"
		ec2      = `{"Service": "ec2.amazonaws.com"}`
	)
	for policy, want := range map[string]string{
		trusting(ec2): "",
		trusting(`{"Service": ["eks.amazonaws.com", "ec2.amazonaws.com.cn"], "AWS": "` + iam + `root"}`): "",
		trusting(`{"AWS": ["111122223333", "` + iam + `role/team/a"]}`):                                  "",
		trusting(`{"AWS": ["arn:aws:iam::444455556666:user/a", "arn:aws:iam::777788889999:role/ci"]}`):   "",
		trusting(`{"Federated": "` + iam + `oidc-provider/oidc.example"}`):                               "",
		`{"Statement": {"Effect": "Deny", "Principal": "*"}}`:                                            "",

		trusting(`"*"`):          outsider,
		trusting(`{"AWS": "*"}`): outsider,
		trusting(`{"AWS": ["111122223333", "999999999999"]}`):           outsider,
		trusting(`{"AWS": "arn:aws:iam::777788889999:root"}`):           outsider,
		trusting(`{"AWS": "AROAEXAMPLEEXAMPLE123"}`):                    outsider,
		trusting(`{"AWS": "ec2.amazonaws.com"}`):                        outsider,
		trusting(`{"Federated": "` + github + `"}`):                     outsider,
		trusting(`{"Federated": "cognito-identity.amazonaws.com"}`):     outsider,
		trusting(`{"Service": "rolesanywhere.amazonaws.com"}`):          outsider,
		trusting(`{"Service": "ec2.amazonaws.com.example"}`):            outsider,
		trusting(`{"CanonicalUser": "111122223333"}`):                   outsider,
		`{"Statement": {"Effect": "Allow", "Principal": {"AWS": "*"}}}`: outsider,

		trusting(`{"AWS": "*", "AWS": "111122223333"}`):       twoWays,
		trusting(`"*", "Principal": ` + ec2):                  twoWays,
		trusting(ec2 + `, "principal": "*"`):                  twoWays,
		trusting(ec2 + `, "NotPrincipal": ` + ec2):            twoWays,
		trusting(ec2 + `, "Effect": "Deny"`):                  twoWays,
		trusting(ec2 + `, "Sid": "a%22"`):                     twoWays,
		trusting(ec2 + `, "Sid": "\u0022"`):                   twoWays,
		trusting(ec2 + `, "Sid": "é"`):                        twoWays,
		trusting(`{"AWS": 111122223333}`):                     twoWays,
		trusting(`{"aws": "111122223333"}`):                   twoWays,
		trusting(`{}`):                                        twoWays,
		trusting(ec2) + trusting(`"*"`):                       twoWays,
		trusting(ec2) + strings.Repeat(" ", 16<<10):           twoWays,
		`{"Statement": {"Effect": "deny", "Principal": "*"}}`: twoWays,
		`{}`: twoWays,
		``:   twoWays,
	} {
		for action, parameter := range map[string]string{
			"iam:CreateRole": "AssumeRolePolicyDocument", "iam:UpdateAssumeRolePolicy": "PolicyDocument",
		} {
			r := query(t, action, "RoleName=kubernetes-a", parameter+"="+url.QueryEscape(policy))
			expect(t, guard(t, prefixed), profiled(r), want)
		}
	}
}

func TestTrustIsRefusedWhileTheAccountIsUnknown(t *testing.T) {
	down := errors.New("STS is down")
	for principal, want := range map[string]error{`{"AWS": "111122223333"}`: down, `{"AWS": "444455556666"}`: nil} {
		r := profiled(query(t, "iam:CreateRole", "RoleName=kubernetes-a",
			"AssumeRolePolicyDocument="+url.QueryEscape(trusting(principal))))
		r.Profile.Account = func() (string, error) { return "", down }
		if _, err := guard(t, prefixed).Check(r); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", principal, err, want)
		}
	}
}

func TestFieldsForProfilesAreChecked(t *testing.T) {
	const platform = `"callers": [{"profile": "platform"}], `
	adding := func(action string) string { return `"aws": {}, "addToProfiles": {"platform": ["` + action + `"]}` }
	for spec, want := range map[string]string{
		platform + `"aws": {"iamPrefixes": [""]}`:                                         "must be the start of a name",
		platform + `"aws": {"iamPrefixes": ["k8s-*"]}`:                                    "must be the start of a name",
		platform + `"aws": {"iamPrefixes": ["K8s-"], "roleARN": "` + iam + `role/k8s-a"}`: "the broker's own rights",
		platform + `"aws": {"iamPrefixes": ["k8s-"], "roleARN": "` + iam + `role/K8s"}`:   "the broker's own rights",
		platform + `"aws": {"trustedPrincipals": ["*"]}`:                                  "must be an account's id",
		`"aws": {"iamPrefixes": ["k8s-"]}`:                                                "bind only callers with a profile",
		platform + adding("iam:CreateAccessKey"):                                          "makes or shows a credential",
		platform + adding("iam:CreateUser"):                                               "no profile can have it",
		platform + adding("elb:Describe*"):                                                "names no service",
	} {
		var report config.Report
		New(document(t, "{"+spec+"}"), &report)
		if got := report.All(); len(got) != 1 || !strings.Contains(got[0].String(), want) {
			t.Errorf("%s: got %v, want %q", spec, got, want)
		}
	}
}
