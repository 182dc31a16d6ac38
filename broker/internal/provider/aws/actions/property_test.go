package actions

import (
	"errors"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
)

func strictGuard(tb testing.TB) *Guard {
	tb.Helper()
	return guard(tb, allowing("ec2:RunInstances ec2:Describe* kms:* s3:GetObject",
		`"passRoles": ["`+iam+`role/nodes"], `+imdsV2+", "+threeHops))
}

// leniently reads a form as a server might that ignores case and spaces, and also splits at semicolons.
func leniently(text string) map[string][]string {
	params := map[string][]string{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		value, _ = url.QueryUnescape(value)
		name = strings.ToLower(strings.TrimSpace(name))
		params[name] = append(params[name], value)
	}
	return params
}

// checkLaunchIsSafe fails unless a launch that strictGuard passed is within its limits, and changed in nothing else.
func checkLaunchIsSafe(t *testing.T, r Request, call Call) {
	t.Helper()
	sent := leniently(r.Target.Query() + "&" + string(call.Body))
	within := func(name string, allowed ...string) bool {
		return !slices.ContainsFunc(sent[strings.ToLower(name)], func(v string) bool { return !slices.Contains(allowed, v) })
	}
	inherits := sent["launchtemplate.launchtemplateid"] != nil
	statesProfile := !within("IamInstanceProfile.Name", "") || !within("IamInstanceProfile.Arn", "")
	if len(sent["action"]) != 1 || !slices.Equal(sent[strings.ToLower(tokens)], []string{"required"}) ||
		!within(hops, "1", "2", "3") ||
		!within("IamInstanceProfile.Name", "", "nodes", iam+"instance-profile/nodes", iam+"role/nodes") ||
		inherits && (!statesProfile || sent[strings.ToLower(hops)] == nil) {
		t.Fatalf("%s passed with the body %s", r.Target, call.Body)
	}
	asked := leniently(r.Target.Query() + "&" + string(r.Body))
	asked[strings.ToLower(tokens)] = []string{"required"}
	if !reflect.DeepEqual(asked, sent) {
		t.Fatalf("%s became %s", r.Body, call.Body)
	}
}

func TestNoSpellingOfALaunchEscapesTheLimits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // A failure must repeat.
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	g := strictGuard(t)
	passed := 0
	const tries = 3000
	for range tries {
		var parts [2]string // the body and the query
		parts[0] = "Action=RunInstances&Version=" + ec2Version
		for range random.IntN(5) {
			name, value, _ := strings.Cut(pick(
				tokens+"="+pick("optional", "required", ""), hops+"="+pick("1", "3", "4", "64", "+2"),
				"IamInstanceProfile.Name="+pick("nodes", "nodes", "admin", ""), template,
				"UserData="+pick("a%26b", "%3B"), "Action="+pick("DescribeVpcs", "CreateKeyPair"),
			), "=")
			name = pick(name, name, name, name, strings.ToLower(name), strings.ReplaceAll(name, "a", "%61"), "+"+name)
			parts[random.IntN(12)/11] += pick("&", "&", "&", "&", "&&", ";") + name + "=" + value
		}
		r := form(t, ec2URL+"?"+parts[1], parts[0])
		if call, err := g.Check(r); err == nil {
			checkLaunchIsSafe(t, r, call)
			passed++
		}
	}
	if passed < tries/4 || passed > tries*3/4 {
		t.Errorf("%d of %d launches passed, which tests too little", passed, tries)
	}
}

func TestGlobAgreesWithARegularExpression(t *testing.T) {
	patterns, texts := rapid.StringMatching(`[ab*]{0,6}`), rapid.StringMatching(`[ab]{0,6}`)
	rapid.Check(t, func(t *rapid.T) {
		pattern, text := patterns.Draw(t, "pattern"), texts.Draw(t, "text")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(text)
		if glob(pattern, text) != want {
			t.Fatalf("want %v", want)
		}
	})
}

func FuzzCheck(f *testing.F) {
	f.Add("POST", ec2URL, formType, "", "Action=RunInstances&"+tokens+"=optional&IamInstanceProfile.Name=nodes&"+hops+"=3")
	f.Add("GET", ec2URL+"?Action=DescribeVpcs", "", "", "")
	f.Add("POST", "https://kms.eu-west-1.amazonaws.com", "application/x-amz-json-1.1", "a.CreateGrant",
		`{"a":[{"role":1}]}`)
	f.Add("GET", "https://b.bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com/k?x-id=GetObject", "", "", "")
	g := strictGuard(f)
	allowed := regexp.MustCompile(
		`(?i)^(ec2:(RunInstances|Describe\w*)|kms:\w+|s3:GetObject|sts:(AssumeRole|GetCallerIdentity))$`)
	f.Fuzz(func(t *testing.T, method, rawURL, contentType, amzTarget, body string) {
		target, err := endpoint.ParseTarget(rawURL)
		if err != nil {
			return
		}
		r := Request{Method: method, Target: target, Header: http.Header{"Content-Type": {contentType}}, Body: []byte(body)}
		if amzTarget != "" {
			r.Header.Set(targetHeader, amzTarget)
		}
		call, err := g.Check(r)
		_, isFault := errors.AsType[*fault.Error](err)
		switch {
		case isFault:
		case err != nil, !allowed.MatchString(call.Name):
			t.Fatalf("got %q and the error %v", call.Name, err)
		case strings.EqualFold(call.Name, run):
			checkLaunchIsSafe(t, r, call)
		case string(call.Body) != body:
			t.Fatalf("the body of %s changed", call.Name)
		}
	})
}
