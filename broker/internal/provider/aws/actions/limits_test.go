package actions

import (
	"net/url"
	"strconv"
	"strings"
	"testing"
)

const (
	iam       = "arn:aws:iam::111122223333:"
	passRoles = `"passRoles": ["` + iam + `role/nodes", "` + iam + `role/pool-*", "` + iam + `role/team/*"]`
	imdsV2    = `"requireIMDSv2": true`
	threeHops = `"maxHopLimit": 3`

	run      = "ec2:RunInstances"
	template = "LaunchTemplate.LaunchTemplateId=lt-1"
	tokens   = "MetadataOptions.HttpTokens"
	hops     = "MetadataOptions.HttpPutResponseHopLimit"
	data     = "LaunchTemplateData."
)

func TestEveryWayToPassARoleIsChecked(t *testing.T) {
	eks := func(path, body string) func(string) Request {
		return func(name string) Request {
			return request(t, "POST", eksURL+path, strings.ReplaceAll(body, "NAME", name))
		}
	}
	with := func(action, param string) func(string) Request {
		return func(name string) Request { return query(t, action, strings.ReplaceAll(param, "NAME", name)) }
	}
	for _, passing := range []func(name string) Request{
		with(run, "IamInstanceProfile.Name=NAME"),
		with(run, "IamInstanceProfile.Arn="+iam+"instance-profile/NAME"),
		with(run, "IamInstanceProfile.Name=nodes&IamInstanceProfile.Arn="+iam+"instance-profile/NAME"),
		with(run, "iaminstanceprofile.1.name=NAME"),
		with(run, template+"&IamInstanceProfile.Name=NAME"),
		with("ec2:CreateLaunchTemplate", data+"IamInstanceProfile.Name=NAME"),
		with("ec2:CreateLaunchTemplateVersion", "LaunchTemplateId=lt-1&SourceVersion=1&"+data+"IamInstanceProfile.Name=NAME"),
		with("ec2:RequestSpotInstances", "LaunchSpecification.IamInstanceProfile.Name=NAME"),
		with("ec2:RequestSpotFleet", "SpotFleetRequestConfig.LaunchSpecifications.2.IamInstanceProfile.Name=NAME"),
		with("ec2:RequestSpotFleet", "SpotFleetRequestConfig.IamFleetRole="+iam+"role/NAME"),
		with("ec2:AssociateIamInstanceProfile", "IamInstanceProfile.Name=NAME"),
		with("ec2:ReplaceIamInstanceProfileAssociation", "IamInstanceProfile.Name=NAME"),
		with("ec2:CreateFlowLogs", "DeliverLogsPermissionArn="+iam+"role/NAME"),
		with("autoscaling:CreateLaunchConfiguration", "IamInstanceProfile=NAME"),
		with("autoscaling:PutLifecycleHook", "RoleARN="+iam+"role/NAME"),
		with("iam:AddRoleToInstanceProfile", "InstanceProfileName=any&RoleName=NAME"),
		eks("clusters", `{"roleArn": "`+iam+`role/NAME", "tags": {"role": "web"}}`),
		eks("clusters", `{"roleArn": "`+iam+`role/NAME", "roleArn": "`+iam+`role/nodes"}`),
		eks("clusters/c/node-groups", `{"node\u0052ole": "`+iam+`role/NAME", "labels": {"role": "web"}}`),
		func(name string) Request { return jsonCall(t, "ecs:CreateService", `{"role": "`+name+`"}`) },
	} {
		expect(t, guard(t, allowing("*", passRoles)), passing("nodes"), "")
		expect(t, guard(t, allowing("*", passRoles)), passing("admin"), "spec.aws.passRoles")
		expect(t, guard(t, allowing("*", `"passRoles": []`)), passing("nodes"), "spec.aws.passRoles")
		expect(t, guard(t, allowing("*", "")), passing("admin"), "")
	}
}

func TestProfilesMatchRolesByName(t *testing.T) {
	for profile, allowed := range map[string]bool{
		"pool-7": true, "": true, iam + "instance-profile/team/web": true,
		"nodes2": false, "web": false, "pool-7/admin": false, "pool-*": false, "nodes\u00a0": false,
		iam + "instance-profile/pool-7/admin":              false,
		"arn:aws:iam::999999999999:instance-profile/nodes": false,
	} {
		want := "its instance profile"
		if allowed {
			want = ""
		}
		r := query(t, run, "IamInstanceProfile.Name="+url.QueryEscape(profile))
		expect(t, guard(t, allowing("*", passRoles)), r, want)
	}
}

func TestWhatCannotBeSeenIsRefused(t *testing.T) {
	settings := map[string]string{passRoles: "passRoles", imdsV2: "requireIMDSv2", threeHops: "maxHopLimit"}
	for setting, name := range settings {
		for _, r := range []Request{
			query(t, "ec2:CreateFleet"),
			query(t, "ec2:ModifyFleet", "LaunchTemplateConfig.1.LaunchTemplateSpecification.Version=2"),
			query(t, "ec2:RequestSpotFleet",
				"SpotFleetRequestConfig.LaunchTemplateConfigs.1.LaunchTemplateSpecification.Version=2"),
			query(t, "ec2:ModifyLaunchTemplate", "SetDefaultVersion=1"),
			query(t, "autoscaling:CreateAutoScalingGroup", "InstanceId=i-1"),
			query(t, "autoscaling:UpdateAutoScalingGroup", "LaunchConfigurationName=old"),
			query(t, "autoscaling:StartInstanceRefresh", "DesiredConfiguration.LaunchTemplate.Version=2"),
			query(t, "cloudformation:CreateStack"),
			request(t, "POST", eksURL+"clusters/c/node-groups/n/update-version", `{"launchTemplate": {"id": "lt-1"}}`),
			request(t, "POST", eksURL+"clusters", "roleArn"),
			jsonCall(t, "ecs:CreateService", `{"a":`+strings.Repeat("[", 100)+strings.Repeat("]", 100)+"}"),
			cborCall(t),
		} {
			expect(t, guard(t, allowing("*", setting)), r, "spec.aws."+name)
			expect(t, guard(t, allowing("*", "")), r, "")
		}
	}
}

func manyIDs(n int) string {
	var ids []string
	for i := range n {
		ids = append(ids, "InstanceId."+strconv.Itoa(i+1)+"=i-1")
	}
	return strings.Join(ids, "&")
}

func TestUnnamedCallCannotLaunchPastTheMetadataLimits(t *testing.T) {
	const batch = "https://batch.eu-west-1.amazonaws.com/v1/createcomputeenvironment"
	g := guard(t, `{"aws": {"roleARN": "arn:aws:iam::111122223333:role/machines", "requireIMDSv2": true}}`)
	expect(t, g, request(t, "POST", batch, "{}"), "cannot apply spec.aws.requireIMDSv2")
	expect(t, g, request(t, "GET", batch, ""), "")
}

func TestLimits(t *testing.T) {
	const modify = "ec2:ModifyInstanceMetadataOptions"
	all := passRoles + "," + imdsV2 + "," + threeHops
	for _, c := range []struct {
		settings string
		request  Request
		want     string
	}{
		{passRoles, query(t, run, template), "state IamInstanceProfile"},
		{passRoles, query(t, run, template, "IamInstanceProfile.Name="), "state IamInstanceProfile"},
		{passRoles, query(t, run, template, "iaminstanceprofile.name=nodes"), "state IamInstanceProfile"},
		{passRoles, query(t, "ec2:CreateLaunchTemplateVersion", "SourceVersion=1"), "state " + data + "IamInstanceProfile"},
		{passRoles, query(t, "autoscaling:CreateLaunchConfiguration", "InstanceId=i-1"), "state IamInstanceProfile"},
		{passRoles, request(t, "PUT", s3URL+"b?replication", "<Role/>"), "spec.aws.passRoles"},
		{passRoles, query(t, "ec2:ImportImage"), "spec.aws.passRoles"},
		{passRoles, query(t, modify, "HttpTokens=optional"), ""},
		{threeHops, query(t, run), ""},
		{threeHops, query(t, run, hops+"=3"), ""},
		{threeHops, query(t, run, hops+"=4"), "hop limit of 4 is over 3"},
		{threeHops, query(t, run, strings.ToLower(hops)+"=4"), "hop limit of 4 is over 3"},
		{threeHops, query(t, run, hops+"=-1"), "no plain number"},
		{threeHops, query(t, run, hops+"=03"), "no plain number"},
		{threeHops, query(t, run, template), "state " + hops},
		{threeHops, query(t, run, template, hops+"=2"), ""},
		{threeHops, query(t, "ec2:CreateLaunchTemplate", data+hops+"=9"), "spec.aws.maxHopLimit"},
		{threeHops, query(t, "autoscaling:CreateLaunchConfiguration", hops+"=9"), "spec.aws.maxHopLimit"},
		{threeHops, query(t, modify, "HttpPutResponseHopLimit=4"), "spec.aws.maxHopLimit"},
		{threeHops, query(t, "ec2:ModifyInstanceMetadataDefaults"), "spec.aws.maxHopLimit"},
		{`"maxHopLimit": 1`, query(t, run), "state " + hops},
		{imdsV2, query(t, run, "Version=2016-11-15"), ""},
		{imdsV2, query(t, run, "Version=2014-10-01"), "API version"},
		{imdsV2, form(t, "https://ec2.eu-west-1.amazonaws.com/", "Action=RunInstances&version=2014-10-01"), "API version"},
		{passRoles, query(t, "ec2:TerminateInstances", manyIDs(1000)), ""},
		{passRoles, query(t, "ec2:TerminateInstances", manyIDs(maxFields)), "over the limit of 1200 parameters"},
		{passRoles, jsonCall(t, "kms:Encrypt", `{"a":[`+strings.Repeat("0,", maxFields)+"0]}"), "ordinary depth and size"},
		{passRoles, jsonCall(t, "kms:Encrypt", `{"`+strings.Repeat("role", 65)+`x":0}`), "ordinary depth and size"},
		{passRoles, jsonCall(t, "kms:CreateGrant", `{"Principal":{"AWS":"arn:aws:iam::111122223333:role/other"}}`), ""},
		{imdsV2, query(t, modify, "HttpTokens=optional"), "spec.aws.requireIMDSv2"},
		{imdsV2, query(t, "ec2:ModifyInstanceMetadataDefaults", "HttpTokens=no-preference"), "spec.aws.requireIMDSv2"},
		{imdsV2, query(t, "ec2:RequestSpotInstances"), "spec.aws.requireIMDSv2"},
		{imdsV2, request(t, "POST", eksURL+"clusters/c/node-groups", "{}"), "spec.aws.requireIMDSv2"},
		{imdsV2, query(t, run, strings.ToLower(tokens)+"=required"), "write " + tokens},
		{imdsV2, query(t, run, tokens+"=required", "MetadataOptions.1.HttpTokens=optional"), "write " + tokens},
		{imdsV2, request(t, "GET", ec2URL+"?Action=RunInstances&Version="+ec2Version, ""), "in a URL"},
		{imdsV2, request(t, "GET", ec2URL+"?Action=RunInstances&Version="+ec2Version+"&"+tokens+"=required", ""), ""},
		{all, query(t, modify, "HttpTokens=required", "HttpPutResponseHopLimit=1"), ""},
		{all, query(t, "ec2:DescribeLaunchTemplateVersions", "LaunchTemplateId=lt-1"), ""},
		{all, query(t, "ec2:DeleteLaunchTemplate", "LaunchTemplateId=lt-1"), ""},
		{all, query(t, run, "TagSpecification.1.Tag.1.Key=role", "TagSpecification.1.Tag.1.Value="+iam+"role/a"), ""},
		{all, query(t, "autoscaling:UpdateAutoScalingGroup", "MaxSize=3"), ""},
		{all, query(t, "iam:CreateRole", "RoleName=any"), ""},
		{all, request(t, "POST", eksURL+"clusters/c/access-entries", `{"principalArn": "`+iam+`role/a"}`), ""},
		{all, request(t, "PUT", s3URL+"b", "<CreateBucketConfiguration/>"), ""},
	} {
		expect(t, guard(t, allowing("*", c.settings)), c.request, c.want)
	}
}

func TestLaunchesAreMadeToRequireIMDSv2(t *testing.T) {
	const other = "UserData=a%2Bb+c%3d"
	for _, c := range []struct{ action, params, want string }{
		{run, other, other + "&" + tokens + "=required"},
		{run, tokens + "=optional&" + other, tokens + "=required&" + other},
		{run, "MetadataOptions%2EHttpTokens&" + other, tokens + "=required&" + other},
		{run, tokens + "=requir%65d", tokens + "=requir%65d"},
		{run, template, template + "&" + tokens + "=required"},
		{"ec2:RUNINSTANCES", other, other + "&" + tokens + "=required"},
		{"ec2:CreateLaunchTemplate", other, other + "&" + data + tokens + "=required"},
		{"ec2:CreateLaunchTemplateVersion", data + tokens + "=optional", data + tokens + "=required"},
		{"autoscaling:CreateLaunchConfiguration", other, other + "&" + tokens + "=required"},
		{"ec2:StartInstances", other, other},
	} {
		r := query(t, c.action, c.params)
		call := expect(t, guard(t, allowing("*", imdsV2)), r, "")
		if want := query(t, c.action, c.want).Body; string(call.Body) != string(want) {
			t.Errorf("got %s, want %s", call.Body, want)
		}
		call = expect(t, guard(t, allowing("*", "")), r, "")
		if string(call.Body) != string(query(t, c.action, c.params).Body) {
			t.Errorf("with no setting, the body became %s", call.Body)
		}
	}
}
