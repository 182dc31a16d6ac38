package broker_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func awsWith(line string) string { return Credential("acme") + "    " + line + "\n" }

// longTags has tags of 103 bytes each.
func longTags(n int) string {
	var tags []string
	for i := range n {
		tags = append(tags, fmt.Sprintf("k%02d: %s", i, strings.Repeat("v", 100)))
	}
	return "tags: {" + strings.Join(tags, ", ") + "}"
}

func probeAcme(t *testing.T, r *Rig) *pb.ProbeResponse {
	t.Helper()
	reply, err := r.As(Operator).Probe(t.Context(), &pb.ProbeRequest{Ref: Ref("acme")})
	r.Must(err)
	return reply
}

func TestAWSWarnsOfWhatCannotWork(t *testing.T) {
	global := func(region string) string {
		return Credential("acme", STSURL, "https://sts.amazonaws.com", "eu-central-1", region)
	}
	statement := func(fields string) string { return awsWith("policy: {Statement: [{Effect: Allow, " + fields + "}]}") }
	assuming := func(endpoints string) string { return Credential("acme", Endpoint, endpoints) + listsGlobex }
	const signsForGlobal = "    stsRegion: us-east-1\n"
	for want, documents := range map[string][]string{
		"": {
			global("eu-west-1") + signsForGlobal,
			Credential("acme", STSURL, "https://sts.ap-east-1.amazonaws.com", "eu-central-1", "ap-east-1"),
			Credential("acme", STSURL, "https://sts-fips.us-east-2.amazonaws.com", "ec2.eu-central-1", "ec2-fips.us-east-2"),
			awsWith(`sourceIPs: [0.0.0.0/0, 8.0.0.0/6, 172.32.0.1, "2001:db8::/32", "::/0"]`),
			awsWith(longTags(10)),
			statement(`Sid: One, Action: ["ec2:Describe*"], Resource: "arn:aws:ec2:*:*:*", ` +
				`Condition: {"ForAnyValue:StringLikeIfExists": {a: b}, NumericLessThanEquals: {a: 1}}`),
			assuming("https://ec2-fips.us-east-2.api.aws, https://sts-fips.us-east-2.api.aws"),
			assuming(Endpoint + ", https://vpce-01.sts.eu-central-1.vpce.amazonaws.com"),
		},
		"do not work in an opt-in region": {
			global("ap-east-1"), global("ap-east-1") + signsForGlobal, global("il-central-1"), global("xx-future-1"),
			global("us-east-1") + "    regions: [eu-central-2]\n",
		},
		"sourceIPs[0]: is private or reserved": {
			awsWith("sourceIPs: [10.0.0.0/8]"), awsWith("sourceIPs: [172.20.1.1]"), awsWith("sourceIPs: [192.168.1.7/24]"),
			awsWith("sourceIPs: [100.64.0.0/16]"), awsWith("sourceIPs: [127.0.0.1]"), awsWith(`sourceIPs: ["fd00::/8"]`),
			awsWith(`sourceIPs: ["fe80::1", 203.0.113.1]`),
		},
		"has no aws:SourceIp": {
			Credential("acme", Endpoint, "https://vpce-01.ec2.eu-central-1.vpce.amazonaws.com") + "    sourceIPs: [203.0.113.1]\n",
		},
		"may not fit in a session token, which has at most 4096": {awsWith(longTags(50))},
		"EKS Pod Identity passes on": {
			Credential("acme", "envRef: {name: MACHINE_ACME}", "ambient: {}") + "    tags: {Kubernetes-Namespace: a}\n",
		},
		"MalformedPolicyDocument": {
			statement("Action: RunInstances, Resource: '*'"), statement("NotAction: ['ec*:*'], Resource: '*'"),
			statement("Action: [], Resource: '*'"), statement("Action: '*', Resource: my-bucket"),
			statement("Sid: a-b, Action: '*', Resource: '*'"),
			statement("Sid: A, Action: '*', Resource: '*'}, {Effect: Allow, Sid: A, Action: '*', Resource: '*'"),
			statement("Action: '*', Resource: '*', Condition: {StringEqual: {a: b}}"),
			statement("Action: '*', Resource: '*', Condition: [a]"),
		},
		"add https://sts-fips.us-east-2.amazonaws.com": {
			assuming("https://ec2-fips.us-east-2.amazonaws.com, https://sts.us-east-2.amazonaws.com"),
		},
		"add https://sts.eu-central-1.api.aws": {assuming("https://ec2.eu-central-1.api.aws, " + awsSTS)},
	} {
		for _, document := range documents {
			r := report(t, document)
			warnings := fmt.Sprint(r.Warnings())
			if r.Err() != nil || (want == "") != (len(r.Warnings()) == 0) || !strings.Contains(warnings, want) {
				t.Errorf("want %q, got %v for:\n%s", want, r.All(), document)
			}
			if strings.Contains(want, "opt-in") && strings.Contains(warnings, "set stsRegion") {
				t.Errorf("a hint leads to the global endpoint: %s", warnings)
			}
		}
	}
}

func TestAWSRefusesWhatCannotWork(t *testing.T) {
	ssm := func(fields string) string {
		return Bootstrap("acme") + "  storage: [SSMParameterStore]\n  ssm: {credential: acme, region: eu-central-1, " + fields + "}\n"
	}
	for want, documents := range map[string][]string{
		"spec.ssm.prefix: begins with aws or ssm": {
			ssm("prefix: aws"), ssm("prefix: /aws/boot"), ssm("prefix: AWSome"), ssm("prefix: /Ssm-boot/"),
		},
		"spec.ssm.endpoint: is in us-west-2":                   {ssm("endpoint: 'https://ssm-fips.us-west-2.amazonaws.com'")},
		"spec.ssm.kmsKeyID: is a key in us-west-2":             {ssm("kmsKeyID: 'arn:aws:kms:us-west-2:111122223333:key/k'")},
		"EC2 there is https://ec2.cn-north-1.amazonaws.com.cn": {bareKey("eu-central-1", "cn-north-1")},
	} {
		for _, document := range documents {
			Contains(t, check(t, document).Error(), want)
		}
	}
	fine := ssm("prefix: clusters/aws, endpoint: 'https://ssm.eu-central-1.api.aws', kmsKeyID: 'arn:aws:kms:eu-central-1:111122223333:key/k'") +
		Bootstrap("globex") + "  storage: [ClusterObjectStore]\n  s3: {credential: acme, region: eu-central-1, bucket: boot, prefix: aws}\n"
	if err := report(t, fine).Err(); err != nil {
		t.Error(err)
	}
}

func TestPolicyARNsCountTowardsTheLimit(t *testing.T) {
	const prefix = "arn:aws:iam::111122223333:policy/"
	// document has ten ARNs that come to a size.
	document := func(size int) string {
		arns := strings.Repeat(prefix+strings.Repeat("p", 100-len(prefix))+", ", 9)
		return awsWith("policyARNs: [" + arns + prefix + strings.Repeat("path/p", 200)[:size-900-len(prefix)-1] + "p]")
	}
	bubble(t, func(t *testing.T, r *Rig) {
		r.Configure(document(1000))
		acme := r.Start().As(Subject("acme"))
		acme.Get("acme")
		room := 2048 - len(lastCall(r).Form.Get("Policy"))

		r.Configure(document(room))
		acme.Get("acme")
		wantCalls(t, r, 2)
		Contains(t, check(t, document(room+1)).Error(), "spec.aws.policyARNs: come to 2049 characters")
	})
}

func TestProbeShowsHowFullTheTokenIs(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.AddRole(Role("acme"), fakests.Role{Tags: true})
		r.Start()
		if reply := probeAcme(t, r); reply.GetTokenPercent() < 15 || reply.GetTokenPercent() > 35 || reply.GetWarnings() != nil {
			t.Errorf("with no tags: %v", reply)
		}

		r.Configure(awsWith(longTags(21)))
		reply := probeAcme(t, r)
		if Contains(t, fmt.Sprint(reply.GetWarnings()), "nearly full"); !reply.GetOk() || reply.GetTokenPercent() < 90 {
			t.Errorf("with 21 tags: %v", reply)
		}

		r.Configure(awsWith(longTags(50)))
		Contains(t, probeAcme(t, r).GetDetail(), "PackedPolicyTooLarge", "at most 4096", "shorten spec.aws.tags")
	})
}

func TestPodIdentityNeedsTagSession(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		key := fakests.Key{ID: "ASIAPOD", Secret: "pod-secret", Token: "pod-token", TransitiveTags: true}
		r.STS.AddKey(key)
		r.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:2/v1/credentials")
		r.Serve("127.0.0.1:2", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = json.NewEncoder(w).Encode(map[string]any{
				"AccessKeyId": key.ID, "SecretAccessKey": key.Secret, "Token": key.Token, "Expiration": time.Now().Add(time.Hour),
			})
		}))
		r.Configure(Credential("acme", "envRef: {name: MACHINE_ACME}", "ambient: {}"))
		r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
		Contains(t, probeAcme(t, r).GetDetail(), "allow sts:AssumeRole, sts:TagSession (since EKS Pod Identity")

		r.STS.AddRole(Role("acme"), fakests.Role{Tags: true})
		if reply := probeAcme(t, r); !reply.GetOk() {
			t.Errorf("once the hint is followed: %v", reply)
		}
	})
}

func TestBucketInAnotherRegion(t *testing.T) {
	documents := Credential("acme", Endpoint, Endpoint+`, "http://127.0.0.1:2"`) + Bootstrap("acme") +
		"  storage: [ClusterObjectStore]\n  s3: {credential: acme, region: eu-central-1, bucket: boot, endpoint: 'http://127.0.0.1:2'}\n"
	for _, c := range []struct {
		status             int
		code, region, want string
	}{
		{http.StatusMovedPermanently, "PermanentRedirect", "us-west-2", "the bucket is in us-west-2, not in eu-central-1"},
		{http.StatusMovedPermanently, "PermanentRedirect", "<b>", "the bucket is in another region"},
		{http.StatusBadRequest, "AuthorizationHeaderMalformed", "us-east-1", "the bucket is in us-east-1"},
		{http.StatusBadRequest, "IllegalLocationConstraintException", "", "the bucket is in another region"},
		{http.StatusTemporaryRedirect, "TemporaryRedirect", "eu-central-1", "set the storage's endpoint to the final URL"},
	} {
		withBoot(t, documents, func(t *testing.T, r bootRig) {
			var writes atomic.Int32
			r.Serve("127.0.0.1:2", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if req.Method == http.MethodPut {
					writes.Add(1)
				}
				w.Header().Set("X-Amz-Bucket-Region", c.region)
				w.WriteHeader(c.status)
				fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", c.code)
			}))
			_, err := r.acme.Stage(t.Context(), client.Boot{Machine: "a"}, []byte(bootData))
			if Contains(t, outcomeOf(err), "UPSTREAM_REFUSED", c.want); writes.Load() != 1 {
				t.Errorf("%s was tried %d times", c.code, writes.Load())
			}
		})
	}
}
