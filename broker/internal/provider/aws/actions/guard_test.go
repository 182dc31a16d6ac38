package actions

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
)

// Specs of Credentials.
const (
	bare = `{"aws": {}}`
	role = `{"aws": {"roleARN": "arn:aws:iam::111122223333:role/machines"}}`
)

const (
	ec2URL  = "https://ec2.eu-west-1.amazonaws.com/"
	s3URL   = "https://s3.eu-west-1.amazonaws.com/"
	eksURL  = "https://eks.eu-west-1.amazonaws.com/"
	cborURL = "https://monitoring.eu-west-1.amazonaws.com/service/GraniteServiceVersion20100801/operation/PutMetricData"
)

// allowing returns the spec of a bare key that has one rule, and the given fields in spec.aws.
func allowing(actions, aws string) string {
	return `{"aws": {` + aws + `}, "rules": [{"actions": ["` + strings.ReplaceAll(actions, " ", `", "`) + `"]}]}`
}

func document(tb testing.TB, spec string) *config.Credential {
	tb.Helper()
	doc := &config.Credential{}
	doc.Name = "acme"
	if err := json.Unmarshal([]byte(spec), &doc.Spec); err != nil {
		tb.Fatal(err)
	}
	return doc
}

func guard(tb testing.TB, spec string) *Guard {
	tb.Helper()
	var report config.Report
	g := New(document(tb, spec), &report)
	if err := report.Err(); err != nil {
		tb.Fatal(err)
	}
	return g
}

// request takes the headers as pairs of a name and a value.
func request(tb testing.TB, method, url, body string, header ...string) Request {
	tb.Helper()
	target, err := endpoint.ParseTarget(url)
	if err != nil {
		tb.Fatal(url, err)
	}
	r := Request{Method: method, Target: target, Header: http.Header{}, Body: []byte(body)}
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

func form(tb testing.TB, url, body string, header ...string) Request {
	tb.Helper()
	return request(tb, http.MethodPost, url, body, append(header, "Content-Type", formType+"; charset=utf-8")...)
}

// query returns a call in the query protocol, such as query(t, "ec2:RunInstances", "MaxCount=1").
func query(tb testing.TB, action string, params ...string) Request {
	tb.Helper()
	service, operation, _ := strings.Cut(action, ":")
	if service == "ec2" && !slices.ContainsFunc(params, func(p string) bool { return strings.HasPrefix(p, "Version=") }) {
		operation += "&Version=" + ec2Version
	}
	return form(tb, "https://"+service+".eu-west-1.amazonaws.com/",
		strings.Join(append([]string{"Action=" + operation}, params...), "&"))
}

func jsonCall(tb testing.TB, action, body string, header ...string) Request {
	tb.Helper()
	service, operation, _ := strings.Cut(action, ":")
	return request(tb, http.MethodPost, "https://"+service+".eu-west-1.amazonaws.com/", body,
		append(header, "Content-Type", "application/x-amz-json-1.1", targetHeader, "Service_V1."+operation)...)
}

func cborCall(tb testing.TB, header ...string) Request {
	tb.Helper()
	return request(tb, http.MethodPost, cborURL, "\xa0",
		append(header, smithyHeader, "rpc-v2-cbor", "Content-Type", "application/cbor")...)
}

func signedFor(service string, r Request) Request {
	r.SignedService = service
	return r
}

// expect checks that a request passes if want is empty, and otherwise that its refusal holds want.
func expect(t *testing.T, g *Guard, r Request, want string) Call {
	t.Helper()
	call, err := g.Check(r)
	refusal, _ := errors.AsType[*fault.Error](err)
	switch {
	case want == "" && err != nil:
		t.Errorf("%s %s %.300s: %v", r.Method, r.Target, r.Body, err)
	case want != "" && (refusal == nil || !refusal.Reason.Denial() || !strings.Contains(refusal.Message, want)):
		t.Errorf("%s %s %.300s: got %v, want a refusal with %q", r.Method, r.Target, r.Body, err, want)
	}
	return call
}

func TestNames(t *testing.T) {
	const (
		route53 = "https://route53.amazonaws.com/2013-04-01/"
		efs     = "https://elasticfilesystem.eu-west-1.amazonaws.com/2015-02-01/"
		vpce    = "bucket.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com/"
	)
	for _, c := range []struct {
		request      Request
		name, region string
	}{
		{query(t, "ec2:DescribeVpcs", "Version=2016-11-15"), "ec2:DescribeVpcs", "eu-west-1"},
		{request(t, "GET", ec2URL+"?Action=DescribeVpcs", ""), "ec2:DescribeVpcs", "eu-west-1"},
		{form(t, ec2URL, "%41ction=Describe%56pcs"), "ec2:DescribeVpcs", "eu-west-1"},
		{form(t, "https://iam.amazonaws.com", "Action=GetRole"), "iam:GetRole", ""},
		{form(t, "https://ec2.eu-west-1.api.aws", "Action=DescribeVpcs"), "ec2:DescribeVpcs", "eu-west-1"},
		{form(t, "https://ec2-fips.us-gov-west-1.api.aws", "Action=DescribeVpcs"), "ec2:DescribeVpcs", "us-gov-west-1"},
		{request(t, "GET", "https://fips.eks.us-east-1.amazonaws.com/clusters", ""), "eks:ListClusters", "us-east-1"},
		{
			request(t, "GET", "https://efs-fips.us-east-1.api.aws/2015-02-01/file-systems", ""),
			"elasticfilesystem:DescribeFileSystems", "us-east-1",
		},
		{form(t, "https://ec2-fips.us-east-1.amazonaws.com", "Action=DescribeVpcs"), "ec2:DescribeVpcs", "us-east-1"},
		{form(t, "https://ec2.cn-north-1.amazonaws.com.cn", "Action=DescribeVpcs"), "ec2:DescribeVpcs", "cn-north-1"},
		{form(t, "https://ec2.eu-west-1.api.aws", "Action=DescribeVpcs"), "ec2:DescribeVpcs", "eu-west-1"},
		{
			form(t, "https://vpce-1a2b.ec2.eu-west-1.vpce.amazonaws.com", "Action=DescribeVpcs"),
			"ec2:DescribeVpcs", "eu-west-1",
		},
		{signedFor("iam", query(t, "ec2:DescribeVpcs")), "ec2:DescribeVpcs", "eu-west-1"},
		{signedFor("ec2", form(t, "http://127.0.0.1:5000", "Action=DescribeVpcs")), "ec2:DescribeVpcs", ""},
		{query(t, "email:ListIdentities"), "ses:ListIdentities", "eu-west-1"},
		{jsonCall(t, "kms:DescribeKey", "{}"), "kms:DescribeKey", "eu-west-1"},
		{jsonCall(t, "api.ecr:ListImages", "{}"), "ecr:ListImages", "eu-west-1"},
		{cborCall(t), "monitoring:PutMetricData", "eu-west-1"},
		{request(t, "GET", s3URL, ""), "s3:ListBuckets", "eu-west-1"},
		{request(t, "GET", s3URL+"b?list-type=2&prefix=a", ""), "s3:ListObjectsV2", "eu-west-1"},
		{request(t, "PUT", s3URL+"b/?policy=", "{}"), "s3:PutBucketPolicy", "eu-west-1"},
		{request(t, "PUT", s3URL+"b/a/b?x-id=PutObject", "", "Content-Encoding", "gzip"), "s3:PutObject", "eu-west-1"},
		{request(t, "PUT", s3URL+"b/k", "", "X-Amz-Copy-Source", "c/k"), "s3:CopyObject", "eu-west-1"},
		{request(t, "PUT", s3URL+"b/k?partNumber=1&uploadId=u", ""), "s3:UploadPart", "eu-west-1"},
		{request(t, "DELETE", s3URL+"k", ""), "s3:DeleteBucket", "eu-west-1"},
		{request(t, "DELETE", "https://my.ec2.s3.amazonaws.com/k", ""), "s3:DeleteObject", ""},
		{request(t, "DELETE", "https://"+vpce+"k", ""), "s3:DeleteBucket", "eu-west-1"},
		{request(t, "DELETE", "https://b."+vpce+"k", ""), "s3:DeleteObject", "eu-west-1"},
		{request(t, "POST", route53+"hostedzone/Z1/rrset/", "<a/>"), "route53:ChangeResourceRecordSets", ""},
		{request(t, "GET", eksURL+"clusters/c/node-groups/n", ""), "eks:DescribeNodegroup", "eu-west-1"},
		{request(t, "POST", efs+"access-points", "{}"), "elasticfilesystem:CreateAccessPoint", "eu-west-1"},
	} {
		call := expect(t, guard(t, allowing("*", "")), c.request, "")
		if call.Name != c.name || call.Region != c.region || !strings.HasPrefix(c.name, call.Service+":") ||
			!bytes.Equal(call.Body, c.request.Body) {
			t.Errorf("%s: got %+v, want %s in %q", c.request.Target, call, c.name, c.region)
		}
	}
}

func TestUnclearRequestsAreRefused(t *testing.T) {
	const describe = "Action=DescribeVpcs"
	withQuery := jsonCall(t, "kms:ListKeys", "{}")
	withQuery.Target = request(t, "POST", "https://kms.eu-west-1.amazonaws.com/?Action=Decrypt", "").Target
	for _, c := range []struct {
		request Request
		want    string
	}{
		{form(t, ec2URL+"?Action=CreateKeyPair", describe), "also has a body"},
		{form(t, ec2URL+"?KeyName=k", describe), "also has a body"},
		{request(t, "GET", ec2URL, describe, "Content-Type", formType), "also has a body"},
		{form(t, ec2URL, describe+"&Action=CreateKeyPair"), "twice"},
		{form(t, ec2URL, describe+"&%61ction=CreateKeyPair"), "twice"},
		{form(t, ec2URL, describe+"&Operation=CreateKeyPair"), "second action"},
		{form(t, ec2URL, describe+"&Action.1=CreateKeyPair"), "second action"},
		{form(t, ec2URL, describe+"&+Action=CreateKeyPair"), "malformed"},
		{form(t, ec2URL, describe+"&Action%00=CreateKeyPair"), "malformed"},
		{form(t, ec2URL, describe+"&X-Amz-Target=a.CreateKeyPair"), "second action"},
		{form(t, ec2URL, describe+"&AWSAccessKeyId=AKIA"), "credential"},
		{form(t, ec2URL, describe+"&a=b;Action=CreateKeyPair"), "semicolon"},
		{form(t, ec2URL, describe+"&a=%zz"), "broken escape"},
		{form(t, ec2URL, describe+"&a="+strings.Repeat("a", provider.MaxBody)), "over the limit"},
		{form(t, ec2URL, "action=DescribeVpcs"), "names no action"},
		{form(t, ec2URL, "Action=create_key_pair"), "names no action"},
		{form(t, ec2URL, "Action=CreateKeyPair%20"), "names no action"},
		{form(t, ec2URL, "Action=CRBKAAAAAAAAAAAAAAAA"), "names no action"},
		{form(t, ec2URL+"x", describe), "the path /"},
		{request(t, "PUT", ec2URL+"?"+describe, ""), "POST or a GET"},
		{form(t, ec2URL, describe, targetHeader, "a.CreateKeyPair"), "does not speak"},
		{form(t, ec2URL, describe, "Content-Encoding", "gzip"), "Content-Encoding"},
		{form(t, ec2URL, describe, "Content-Type", "text/plain"), "twice"},
		{request(t, "POST", ec2URL, describe), "Content-Type"},
		{request(t, "POST", ec2URL, describe, "Content-Type", formType+"; charset=utf-16"), "UTF-8"},
		{form(t, "https://sqs.eu-west-1.amazonaws.com", "Action=PurgeQueue", targetHeader, "a.ListQueues"), "x-amz-json"},
		{query(t, "kms:ListKeys"), "does not speak"},
		{withQuery, "no query"},
		{jsonCall(t, "kms:ListKeys", "{}", targetHeader, "a.Decrypt"), "twice"},
		{jsonCall(t, "kms:Decrypt,a.ListKeys", "{}"), "Service.Action"},
		{jsonCall(t, "kms:ListKeys", "Action=Decrypt"), "one JSON object"},
		{jsonCall(t, "kms:ListKeys", "{}{}"), "one JSON object"},
		{cborCall(t, targetHeader, "a.DeleteAlarms"), "no X-Amz-Target"},
		{request(t, "DELETE", eksURL+"clusters/c", "", targetHeader, "a.ListClusters"), "does not speak"},
		{form(t, eksURL+"clusters", "Action=DeleteCluster"), "cannot be a form"},
		{request(t, "GET", s3URL+"b/k?x-id=ListParts", ""), "x-id"},
		{request(t, "GET", s3URL+"b?Action=ListBuckets", ""), "cannot name"},
		{request(t, "GET", s3URL+"b?acl&session", ""), "cannot name"},
		{request(t, "PUT", s3URL+"b/k?x-amz-copy-source=c/k", ""), "cannot name"},
		{request(t, "GET", s3URL+"v20180820/accessgrantsinstance", "", "X-Amz-Account-Id", "1"), "cannot name"},
		{request(t, "GET", "https://control.vpce-1a2b.s3.eu-west-1.vpce.amazonaws.com/a/b", ""), "cannot name"},
		{form(t, "http://127.0.0.1:5000", describe), "no AWS name"},
		{signedFor("EC2", form(t, "http://127.0.0.1:5000", describe)), "no AWS name"},
		{signedFor("ec2", form(t, "https://ec2.novel.eu-west-1.amazonaws.com", describe)), "knows no AWS service"},
	} {
		expect(t, guard(t, role), c.request, c.want)
	}
}

func TestRules(t *testing.T) {
	unnamed := request(t, "POST", "https://fis.eu-west-1.amazonaws.com/experiments", "{}")
	listed := allowing("ec2:Describe* ec2:*volume s3:GetObject", "")
	roleWithRules := allowing("ec2:Describe*", `"roleARN": "arn:aws:iam::111122223333:role/machines"`)
	for _, c := range []struct {
		spec    string
		request Request
		want    string
	}{
		{bare, query(t, "ec2:RunInstances"), ""},
		{bare, query(t, "ec2:DescribeInstances"), ""},
		{bare, query(t, "ec2:DescribeInstanceAttribute"), "ec2:DescribeInstanceAttribute: with no roleARN"},
		{bare, query(t, "ec2:DeleteVpc"), "spec.rules"},
		{bare, query(t, "autoscaling:DescribeInstances"), "spec.rules"},
		{bare, query(t, "sts:GetCallerIdentity"), ""},
		{bare, query(t, "sts:AssumeRole"), ""},
		{bare, unnamed, "cannot name"},
		{role, query(t, "ec2:DeleteVpc"), ""},
		{role, unnamed, ""},
		{listed, query(t, "ec2:DescribeVolumes"), ""},
		{listed, query(t, "ec2:AttachVolume"), ""},
		{listed, query(t, "ec2:ModifyVolumeAttribute"), "ec2:ModifyVolumeAttribute: no rule lists it"},
		{listed, query(t, "ec2:RunInstances"), "spec.rules"},
		{listed, query(t, "sts:AssumeRole"), ""},
		{listed, request(t, "GET", s3URL+"b/k", ""), ""},
		{listed, request(t, "GET", s3URL+"b/k?acl", ""), "s3:GetObjectAcl"},
		{roleWithRules, query(t, "ec2:DeleteVpc"), "spec.rules"},
		{roleWithRules, unnamed, "cannot name"},
		{allowing("*", ""), unnamed, "cannot name"},
	} {
		expect(t, guard(t, c.spec), c.request, c.want)
	}
}

func TestCredentialsAreNeverRelayed(t *testing.T) {
	for _, spec := range []string{bare, role, allowing("* iam:CreateAccessKey", "")} {
		g := guard(t, spec)
		for name, r := range map[string]Request{
			"iam:CreateAccessKey":           query(t, "iam:CreateAccessKey"),
			"iam:CREATEACCESSKEY":           query(t, "iam:CREATEACCESSKEY"),
			"iam:UpdateLoginProfile":        query(t, "iam:UpdateLoginProfile"),
			"sts:GetSessionToken":           query(t, "sts:GetSessionToken"),
			"sts:GetFederationToken":        query(t, "sts:GetFederationToken"),
			"sts:AssumeRoot":                query(t, "sts:AssumeRoot"),
			"sts:ASSUMEROLE":                query(t, "sts:ASSUMEROLE"),
			"ec2:GetPasswordData":           query(t, "ec2:GetPasswordData"),
			"ec2:CreateKeyPair":             query(t, "ec2:CreateKeyPair"),
			"ecr:GetAuthorizationToken":     jsonCall(t, "api.ecr:GetAuthorizationToken", "{}"),
			"ssm:StartSession":              jsonCall(t, "ssm:StartSession", "{}"),
			"ssm:GetParameters":             jsonCall(t, "ssm:GetParameters", `{"WithDecryption":true,"WithDecryption":false}`),
			"secretsmanager:GetSecretValue": jsonCall(t, "secretsmanager:GetSecretValue", "{}"),
			"s3:CreateSession":              request(t, "GET", s3URL+"b?session", ""),
			"": request(t, "POST",
				"https://eks-auth.eu-west-1.api.aws/clusters/c/assume-role-for-pod-identity", "{}"),
			"ec2-instance-connect:SendSSHPublicKey": jsonCall(t, "ec2-instance-connect:SendSSHPublicKey", "{}"),
		} {
			if call := expect(t, g, r, " a credential"); call.Name != name {
				t.Errorf("%s is audited as %q", name, call.Name)
			}
		}
	}
	expect(t, guard(t, role), jsonCall(t, "ssm:GetParameter", `{"Name": "/aws/service/ami", "WithDecryption": false}`), "")
}

func TestRulesThatAllowNothingAreReported(t *testing.T) {
	for pattern, want := range map[string]string{
		"ec2:Describe*":         "",
		"sts:AssumeRole":        "",
		"s3:listobjects*":       "",
		"elb:Describe*":         "names no service",
		"s3:ListBucket":         "matches no action",
		"lambda:Invoke":         "cannot name",
		"iam:CreateAccessKey":   "whatever the rules say",
		"route53:ChangeRecords": "matches no action",
	} {
		var report config.Report
		New(document(t, allowing(pattern, "")), &report)
		got := report.All()
		if want == "" && len(got) > 0 || want != "" &&
			(len(got) != 1 || !strings.Contains(got[0].String(), want) || got[0].Field != "spec.rules[0].actions[0]") {
			t.Errorf("%s: got %v, want %q", pattern, got, want)
		}
	}
}

func TestOnlyUploadsStream(t *testing.T) {
	g := guard(t, role)
	if got := g.BodyLimit(request(t, "PUT", s3URL+"b/k", "")); got != 0 {
		t.Errorf("an upload has the limit %d", got)
	}
	for _, r := range []Request{
		request(t, "PUT", s3URL+"b/k?acl", ""), form(t, ec2URL, ""), signedFor("s3", request(t, "PUT", ec2URL+"b/k", "")),
	} {
		if got := g.BodyLimit(r); got != provider.MaxBody {
			t.Errorf("%s has the limit %d", r.Target, got)
		}
	}
}
