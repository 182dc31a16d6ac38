package broker_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func TestRegionalSTSInEveryPartition(t *testing.T) {
	for _, c := range []struct{ partition, region, domain string }{
		{"aws", "eu-central-1", "amazonaws.com"},
		{"aws", "us-east-1", "amazonaws.com"},
		{"aws-us-gov", "us-gov-west-1", "amazonaws.com"},
		{"aws-cn", "cn-north-1", "amazonaws.com.cn"},
		{"aws-eusc", "eusc-de-east-1", "amazonaws.eu"},
		{"aws-iso", "us-iso-east-1", "c2s.ic.gov"},
		{"aws-iso-b", "us-isob-east-1", "sc2s.sgov.gov"},
		{"aws-iso-e", "eu-isoe-west-1", "cloud.adc-e.uk"},
		{"aws-iso-f", "us-isof-south-1", "csp.hci.ic.gov"},
	} {
		t.Run(c.region, func(t *testing.T) {
			r := New(t, "acme")
			role, ec2 := "arn:"+c.partition+":iam::111122223333:role/acme", "https://ec2."+c.region+"."+c.domain
			r.STS.AddRole(role, fakests.Role{})
			r.Serve("sts."+c.region+"."+c.domain+":443", r.STS)
			r.Configure(Credential("acme", Role("acme"), role, Endpoint, ec2, "    stsEndpoint: "+STSURL+"\n", "") + fmt.Sprintf("  caBundle: %q\n", r.CA.PEM))
			got, err := r.Start().As(Subject("acme")).Try("acme", ec2)
			r.Must(err)
			if lastCall(r).Region != c.region || got.GetAws().GetRegion() != c.region {
				t.Errorf("signed for %s, and the reply says %s", lastCall(r).Region, got.GetAws().GetRegion())
			}
		})
	}
}

func TestSTSCertificateIsChecked(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.Serve("sts.eu-central-1.amazonaws.com:443", r.STS)
		r.Configure(Credential("acme", "    stsEndpoint: "+STSURL+"\n", ""))
		r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamUnavailable)
		Contains(t, r.LastAudit().Detail, "certificate")
		wantCalls(t, r, 0)
	})
}

func TestSigningRegion(t *testing.T) {
	two := Credential("acme", Endpoint, "https://ec2.eu-west-1.amazonaws.com, "+Endpoint)
	for want, document := range map[string]string{"eu-west-1": two, "us-west-2": two + "    stsRegion: us-west-2\n"} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.Configure(document)
			if got := r.Start().As(Subject("acme")).Get("acme"); lastCall(r).Region != want || got.GetAws().GetRegion() != "eu-central-1" {
				t.Errorf("signed for %s, want %s; the reply says %s", lastCall(r).Region, want, got.GetAws().GetRegion())
			}
		})
	}
}

func TestOptionalParameters(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.AddRole(Role("acme"), fakests.Role{ExternalID: "0123", Tags: true, SourceIdentity: true})
		r.Configure(Credential("acme") + `    externalID: 0123
    sourceIdentity: true
    tags: {team: a b}
    policyARNs: ["arn:aws:iam::aws:policy/AmazonEC2FullAccess"]
`)
		r.Start().As(Subject("acme")).Get("acme")
		form := lastCall(r).Form
		for key, want := range map[string]string{
			"ExternalId": "0123", "SourceIdentity": form.Get("RoleSessionName"), "DurationSeconds": "3600",
			"Tags.member.1.Key": "team", "Tags.member.1.Value": "a b", "PolicyArns.member.1.arn": "arn:aws:iam::aws:policy/AmazonEC2FullAccess",
		} {
			if got := form.Get(key); got != want {
				t.Errorf("%s is %q, want %q", key, got, want)
			}
		}
		if effect := Evaluate(t, form.Get("Policy"), Access{Action: "s3:GetObject", Keys: map[string]string{"aws:RequestedRegion": "eu-central-1"}}); effect != "" {
			t.Errorf("the inline policy says %s to what only policyARNs may allow", effect)
		}
	})
}

func TestSessionNames(t *testing.T) {
	long := "spiffe://example.org/" + strings.Repeat("ns:ü/", 30)
	bubble(t, func(t *testing.T, r *Rig) {
		subjects := []string{Subject("acme"), "a" + long + "x", "b" + long + "x", "a:b", "a/b"}
		var callers string
		for _, subject := range subjects {
			callers += fmt.Sprintf("{issuer: platform, subject: %q}, ", subject)
		}
		r.Configure(Credential("acme", "callers: [", "callers: ["+callers))
		r.Start()
		var names []string
		for _, subject := range subjects {
			caller := r.As(subject)
			caller.Get("acme")
			name := r.LastAudit().SessionName
			time.Sleep(40 * time.Minute)
			caller.Get("acme")
			if !strings.HasPrefix(name, "acme@") || lastCall(r).Form.Get("RoleSessionName") != name || slices.Contains(names, name) {
				t.Errorf("%q became %q, after %q", name, lastCall(r).Form.Get("RoleSessionName"), names)
			}
			names = append(names, name)
		}
		wantCalls(t, r, 2*len(subjects))
		if !regexp.MustCompile(`^acme@cluster-acme\.machine-controller-[0-9a-f]{16}$`).MatchString(names[0]) {
			t.Errorf("the usual name is %s", names[0])
		}
	})
}

func TestRefusalByAWS(t *testing.T) {
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.AddRole(Role("acme"), fakests.Role{ExternalID: "wanted"})
		refusal := r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
		if refusal.Code() != codes.FailedPrecondition || strings.Contains(refusal.Message(), "111122223333") {
			t.Errorf("the caller sees %v", refusal)
		}
		line := r.LastAudit()
		probe, err := r.As(Operator).Probe(t.Context(), &pb.ProbeRequest{Ref: Ref("acme")})
		r.Must(err)
		for _, text := range []string{line.Detail, probe.GetDetail(), statusOf(t, r, "acme").GetLastError()} {
			Contains(t, text, "HTTP 403 AccessDenied", "AWS request id stand-in-", "trust policy", "externalID")
		}
		if line.Verdict != "error" || probe.GetOk() {
			t.Errorf("the verdict is %s, and the probe says %v", line.Verdict, probe)
		}
	})
}

func TestClockSkew(t *testing.T) {
	for _, skew := range []time.Duration{20 * time.Minute, -20 * time.Minute, 10 * time.Minute} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.STS.Set(fakests.Faults{Skew: skew})
			Contains(t, r.Start().As(Subject("acme")).Refused("acme", fault.ClockSkew).Message(), "clock skew")
			Contains(t, r.LastAudit().Detail, skew.Abs().String())
		})
	}
	bubble(t, func(t *testing.T, r *Rig) {
		r.STS.Set(fakests.Faults{Skew: 4 * time.Minute})
		if left := time.Until(r.Start().As(Subject("acme")).Get("acme").GetExpiresAt().AsTime()); left != time.Hour {
			t.Errorf("an hour's session is said to last %v", left)
		}
	})
}

func TestRedirectIsNotFollowed(t *testing.T) {
	for _, status := range []int{301, 302, 303, 307, 308} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.Serve("127.0.0.1:2", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Errorf("a %d was followed", status) }))
			r.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, req *http.Request, _ fakests.Call) bool {
				http.Redirect(w, req, "http://127.0.0.1:2/", status)
				return true
			}})
			r.Start().As(Subject("acme")).Refused("acme", fault.UpstreamRefused)
			Contains(t, r.LastAudit().Detail, "redirect")
		})
	}
}

func TestBrokenReplies(t *testing.T) {
	session := func(change func(*stsxml.Session)) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			s := stsxml.Session{AccessKeyID: "ASIA1", SecretAccessKey: "s", SessionToken: "t", Expiration: time.Now().Add(time.Hour)}
			change(&s)
			stsxml.Reply(w, "AssumeRole", "id", s)
		}
	}
	for name, c := range map[string]struct {
		reply http.HandlerFunc
		want  fault.Reason
	}{
		"empty":    {func(http.ResponseWriter, *http.Request) {}, fault.UpstreamUnavailable},
		"HTML":     {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>proxy") }, fault.UpstreamUnavailable},
		"no token": {session(func(s *stsxml.Session) { s.SessionToken = "" }), fault.UpstreamUnavailable},
		"newline":  {session(func(s *stsxml.Session) { s.SessionToken = "a\nb" }), fault.UpstreamUnavailable},
		"expired":  {session(func(s *stsxml.Session) { s.Expiration = time.Now() }), fault.ClockSkew},
		"the root": {session(func(s *stsxml.Session) { s.SessionToken = Root("acme").Secret }), fault.UpstreamRefused},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(_ *testing.T, r *Rig) {
				r.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, req *http.Request, _ fakests.Call) bool {
					c.reply(w, req)
					return true
				}})
				r.Start().As(Subject("acme")).Refused("acme", c.want)
			})
		})
	}
}
