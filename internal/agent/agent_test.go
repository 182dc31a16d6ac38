package agent_test

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/credbroker/credbroker/internal/audit"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func (p *pod) do(req *http.Request) (int, string) {
	p.t.Helper()
	resp, err := p.http.Do(req)
	p.Must(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	p.Must(err)
	return resp.StatusCode, string(body)
}

func (p *pod) request(method, path, body string) *http.Request {
	req, err := http.NewRequestWithContext(p.t.Context(), method, agentURL+path, strings.NewReader(body))
	p.Must(err)
	return req
}

func (p *pod) wantReady(want int) {
	p.t.Helper()
	if got, _ := p.do(p.request(http.MethodGet, "/readyz", "")); got != want {
		p.t.Fatalf("/readyz says %d, want %d", got, want)
	}
}

// signed is an AssumeRole for any region: older SDKs do not check its form.
func (p *pod) signed(region string, at time.Time, extra string) *http.Request {
	body := "Action=AssumeRole&RoleArn=" + url.QueryEscape(Role("acme")) + extra
	req, sum := p.request(http.MethodPost, "/", body), sha256.Sum256([]byte(body))
	keys := aws.Credentials{AccessKeyID: "CREDBROKER", SecretAccessKey: placeholder}
	p.Must(v4.NewSigner().SignHTTP(p.t.Context(), keys, req, hex.EncodeToString(sum[:]), "sts", region, at))
	return req
}

func TestAnswersFromMemory(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		ahead := len(p.AuditLines())
		var keys aws.Credentials
		for range 1000 {
			keys = p.get(ask{})
		}
		calls := p.STS.Calls()
		if len(calls) != 1 || len(p.AuditLines()) != ahead || calls[0].Form.Has("ExternalId") || !strings.Contains(p.Audit.String(), keys.AccessKeyID) {
			t.Errorf("STS got %v, and the broker %+v", calls, p.AuditLines())
		}
		_, metrics := p.do(p.request(http.MethodGet, "/metrics", ""))
		Contains(t, metrics, `credbroker_agent_requests_total{result="OK"} 1000`, "credbroker_agent_credentials 1")
		for _, secret := range []string{keys.SecretAccessKey, keys.SessionToken, placeholder} {
			if strings.Contains(p.log.String()+metrics, secret) {
				t.Errorf("%q is in the log or the metrics", secret)
			}
		}
	})
}

func TestTenantsInputIsRefusedAtTheBroker(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.get(ask{role: Role("acme")})
		audited := func(text, reason, reference string) {
			t.Helper()
			line := p.LastAudit()
			if line.Verdict != "deny" || line.Reason != reason || line.Reference != reference || !strings.Contains(text, line.RequestID) {
				t.Errorf("%s\nwas audited as %+v", text, line)
			}
		}
		audited(p.refused(ask{role: Role("globex")}, "AccessDenied"), "NOT_ALLOWED", Role("globex"))
		audited(p.refused(ask{role: "acme"}, "ValidationError"), "INVALID_REQUEST", "")
		if p.preset == "gardener" {
			return
		}
		audited(p.refused(ask{region: "eu-west-1"}, "AccessDenied"), "ENDPOINT_NOT_PAIRED", "acme")
		for _, region := range []string{
			"x@tenant.example/#", "eu-central-1.amazonaws.com/x", "eu-central-1.amazonaws.com:443/", "EU-CENTRAL-1", "eu-central-1 ", "",
			"a/sts/aws4_request, SignedHeaders=host, Signature=<b>",
		} {
			status, body := p.do(p.signed(region, time.Now(), ""))
			if audited(body, "INVALID_REQUEST", "acme"); status != http.StatusBadRequest {
				t.Errorf("the region %q: %d", region, status)
			}
		}
		if n := len(p.STS.Calls()); n != 1 {
			t.Errorf("%d mints", n)
		}
	}, "machine-controller", "gardener")
}

func TestGuards(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.refused(ask{placeholder: placeholder + "x"}, "WRONG_PLACEHOLDER")
		p.refused(ask{placeholder: " "}, "WRONG_PLACEHOLDER")
		for _, other := range []string{"sdk", "machine-controller", "gardener"} {
			if _, err := p.retrieve(ask{as: other}); (err == nil) != (other == p.preset) {
				t.Errorf("the protocol of %s: %v", other, err)
			}
		}
		foreign := p.request(http.MethodGet, "/credentials", "")
		foreign.Host = "tenant.example:9911"
		foreign.Header.Set("Authorization", placeholder)
		if status, body := p.do(foreign); status != http.StatusForbidden || !strings.Contains(body, "FOREIGN_HOST") {
			t.Errorf("a foreign Host: %d %s", status, body)
		}
	})
}

func TestSignatureIsChecked(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.refused(ask{keyID: "AKIATENANT", placeholder: "their secret"}, "InvalidClientTokenId", "the tenant's own keys")
		moved, rewritten := p.signed("eu-west-1", time.Now(), ""), p.signed(home, time.Now(), "&a=1")
		moved.Header.Set("Authorization", strings.Replace(moved.Header.Get("Authorization"), "eu-west-1", home, 1))
		rewritten.Body = p.signed(home, time.Now(), "&a=2").Body
		for name, c := range map[string]struct {
			req  *http.Request
			want string
		}{
			"good":         {p.signed(home, time.Now(), ""), "<SessionToken>"},
			"unsigned":     {p.request(http.MethodPost, "/", "Action=AssumeRole"), "WRONG_PLACEHOLDER"},
			"old":          {p.signed(home, time.Now().Add(-time.Hour), ""), "WRONG_PLACEHOLDER"},
			"other region": {moved, "WRONG_PLACEHOLDER"},
			"other body":   {rewritten, "WRONG_PLACEHOLDER"},
			"two roles":    {p.signed(home, time.Now(), "&RoleArn=x"), "give one RoleArn"},
			"with policy":  {p.signed(home, time.Now(), "&Policy={}"), "cannot narrow"},
			"huge":         {p.signed(home, time.Now(), strings.Repeat("a", 64<<10)), "limit of 64 KiB"},
		} {
			if _, body := p.do(c.req); !strings.Contains(body, c.want) {
				t.Errorf("%s: %s", name, body)
			}
		}
		time.Sleep(time.Second) // net/http lingers on a connection whose body it cut off.
	}, "machine-controller")
}

func TestChoosingAmongCredentials(t *testing.T) {
	west := Credential("acme", "{name: acme}", "{name: west}", home, "eu-west-1") + "  tenant: acme\n"
	named := func(p *pod, a ask, want string) {
		p.t.Helper()
		id := p.get(a).AccessKeyID
		for _, line := range p.AuditLines() {
			if line.AccessKeyID == id && line.Credential != want {
				p.t.Errorf("%+v got %s, want %s", a, line.Credential, want)
			}
		}
	}
	eachPreset(t, func(_ *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.Configure(Credential("acme") + west) // The agent's list is out of date.
		time.Sleep(time.Second)
		if p.preset == "sdk" {
			named(p, ask{path: "/west"}, "west")
			p.refused(ask{}, "--credential")
			p.refused(ask{path: "/globex"}, "NOT_ALLOWED")
			return
		}
		named(p, ask{role: Role("acme"), region: "eu-west-1"}, "west")
		named(p, ask{}, "acme")
	}, "sdk", "machine-controller")

	eachPreset(t, func(t *testing.T, p *pod) {
		p.Configure(Credential("acme") + west + Credential("globex", "cluster-globex", "cluster-acme"))
		p.Start()
		p.startAgent("misspelt", "west", "env:MACHINE_ACME")
		named(p, ask{region: "eu-west-1"}, "west")
		p.refused(ask{path: "/globex", role: Role("globex")}, "NOT_ALLOWED")
		Contains(t, p.log.String(), "--credential leaves out", "has the reference misspelt")
		if strings.Contains(p.Audit.String(), `"credential":"globex"`) {
			t.Error("a Credential outside --credential was fetched")
		}
	})
}

func TestRightRemovedAndMoved(t *testing.T) {
	eachPreset(t, func(_ *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.get(ask{})
		p.Configure(Credential("acme", "{name: acme}", "{name: renamed}"))
		time.Sleep(time.Second)
		p.get(ask{})
		p.Configure("")
		time.Sleep(time.Second)
		p.refused(ask{}, "NOT_ALLOWED")
		p.Configure(Credential("acme"))
		time.Sleep(time.Second)
		p.get(ask{})
	})
}

func TestOldRoleDoesNotGetTheNewOne(t *testing.T) {
	eachPreset(t, func(_ *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.Configure(Credential("acme", Role("acme"), Role("globex")))
		synctest.Wait()
		p.refused(ask{role: Role("acme")}, "NOT_ALLOWED")
		p.get(ask{role: Role("globex")})
	}, "machine-controller", "gardener")
}

func TestFetchingAheadResumes(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.Setenv("MACHINE_ACME_ACCESS_KEY_ID", "")
		time.Sleep(time.Minute)
		p.refused(ask{}, "ServiceUnavailable", "SOURCE_UNAVAILABLE")
		_, metrics := p.do(p.request(http.MethodGet, "/metrics", ""))
		Contains(t, metrics, "credbroker_agent_failing_watches 1", "credbroker_agent_credentials 0")
		p.SetRoot("acme", Root("acme"))
		time.Sleep(15 * time.Second)
		p.Stop()
		p.get(ask{})
	}, "sdk")
}

func TestRefusalsDoNotEachFetchTheList(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		for range 20 {
			p.refused(ask{region: "eu-west-1"})
		}
		if n := strings.Count(p.Audit.String(), "ListCredentials"); n > 2 {
			t.Errorf("%d fetches", n)
		}
	}, "machine-controller")
}

func TestRevokedCredentialIsDropped(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.BrokerOptions.StorePoll = 250 * time.Millisecond
		p.Start()
		p.startAgent()
		p.StartOn(p.Net.Listen("other.broker.test:1"))
		operator := p.At("other.broker.test:1", Operator)
		acme := &pb.Selector{Tenant: "acme"}
		must := func(_ any, err error) {
			t.Helper()
			p.Must(err)
			time.Sleep(2 * time.Second)
		}

		old := p.get(ask{})
		must(operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: acme}))
		if p.get(ask{}).AccessKeyID == old.AccessKeyID {
			t.Error("the revoked session is still served")
		}

		must(operator.Suspend(t.Context(), &pb.SuspendRequest{Selector: acme}))
		p.refused(ask{}, "AccessDenied", "SUSPENDED")
		must(operator.Resume(t.Context(), &pb.ResumeRequest{Selector: acme}))
		p.get(ask{})

		p.STS.Set(fakests.Faults{Before: func(_ http.ResponseWriter, req *http.Request, _ fakests.Call) bool {
			<-req.Context().Done()
			return true
		}})
		must(operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: acme}))
		p.refused(ask{}, "ServiceUnavailable") // Even with no replacement to be had.
	})
}

func TestRevokeReachesAnAgentThatHasReconnected(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.Start()
		p.startAgent()
		p.STS.Set(fakests.Faults{Before: func(w http.ResponseWriter, _ *http.Request, _ fakests.Call) bool {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		}})
		p.Stop()
		p.Start()
		time.Sleep(time.Minute)
		p.get(ask{})
		_, err := p.As(Operator).Revoke(t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Tenant: "acme"}})
		p.Must(err)
		time.Sleep(10 * time.Second)
		p.refused(ask{}, "ServiceUnavailable")
	}, "sdk")
}

func TestBrokerAway(t *testing.T) {
	eachPreset(t, func(t *testing.T, p *pod) {
		p.startAgent()
		p.wantReady(http.StatusServiceUnavailable)
		if text := p.refused(ask{}, "BROKER_UNAVAILABLE", "maximum number of attempts"); strings.Contains(text, Addr) {
			t.Errorf("the tenant reads %s", text)
		}
		p.Start()
		time.Sleep(20 * time.Second)
		p.wantReady(http.StatusOK)
		lines := p.AuditLines()
		expiry := lines[slices.IndexFunc(lines, func(line audit.Entry) bool { return line.Action == "Watch" })].Expiry

		p.Stop()
		time.Sleep(time.Until(expiry) - 15*time.Second)
		if keys := p.get(ask{}); keys.Expires.After(expiry) {
			t.Errorf("said to last until %v, past %v", keys.Expires, expiry)
		}
		time.Sleep(15 * time.Second)
		p.refused(ask{}, "BROKER_UNAVAILABLE", "maximum number of attempts")
		p.wantReady(http.StatusOK)

		p.Write("token", p.Issuer.Token(Subject("acme"), time.Hour))
		p.Start()
		time.Sleep(15 * time.Second)
		p.get(ask{})
	})
}

func TestADayWithTokenRotation(t *testing.T) {
	for preset, ttl := range map[string]string{"sdk": "1h", "machine-controller": "20m"} {
		eachPreset(t, func(t *testing.T, p *pod) {
			p.ServerOptions.ConnectionAge = 30 * time.Minute
			p.Configure(Credential("acme") + "  ttl: " + ttl + "\n")
			p.Start()
			p.startAgent()
			for minute := range 24 * 60 {
				if minute%8 == 0 { // The kubelet's shortest token, renewed at four fifths of its life.
					p.Write("token", p.Issuer.Token(Subject("acme"), 10*time.Minute))
				}
				if left := time.Until(p.get(ask{}).Expires); left <= 15*time.Minute || left > 22*time.Minute {
					t.Fatalf("ttl %s, minute %d: %v left", ttl, minute, left)
				}
				time.Sleep(time.Minute)
			}
			if n := len(p.STS.Calls()); n < 40 || ttl == "1h" && n > 55 || strings.Contains(p.log.String(), "WARN") {
				t.Errorf("%d mints; the log:\n%s", n, p.log)
			}
		}, preset)
	}
}
