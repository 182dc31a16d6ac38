package aws

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/protocol/ec2query"
	awsxml "github.com/aws/aws-sdk-go-v2/aws/protocol/xml"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/credbroker/credbroker/internal/agent/protocol"
	"github.com/credbroker/credbroker/internal/agent/refusal"
	"github.com/credbroker/credbroker/internal/agent/relay"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	stsOrigin = "https://sts.eu-central-1.amazonaws.com"
	someKeyID = "CRBKAAAABBBBCCCCDDDD"
)

func hostAt(origin string) protocol.Host {
	url, _ := endpoint.Parse(origin)
	return protocol.Host{Origin: url}
}

// answer runs a Handler as the agent does.
func answer(handler protocol.Handler, w http.ResponseWriter, r *http.Request) {
	if err := handler.Serve(w, r); err != nil {
		handler.WriteError(w, refusal.From(err).ForController())
	}
}

func signedBy(keyID, service string) string {
	return "AWS4-HMAC-SHA256 Credential=" + keyID + "/20260101/eu-central-1/" + service +
		"/aws4_request, SignedHeaders=host, Signature=00"
}

// posted returns a request with headers, which are given as names and values in turn.
func posted(url string, header ...string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, url, http.NoBody)
	r.Header.Set(sigv4.DateHeader, "20260101T000000Z")
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

// The server has no Relay, so a request that it sent on would panic.
func TestWhatCannotBeRelayedIsRefused(t *testing.T) {
	const s3 = "https://s3.eu-central-1.amazonaws.com"
	own, ours := signedBy("AKIATENANT", "s3"), signedBy(someKeyID, "s3")
	token := placeholder.SessionToken(Role("acme"), time.Now())
	for _, c := range []struct {
		request *http.Request
		want    string // empty for a request that is not the agent's business
	}{
		{posted(s3), ""},
		{posted(s3, "Authorization", own, sigv4.TokenHeader, "the-tenants"), ""},
		{posted(s3 + "/b/k?X-Amz-Credential=AKIATENANT%2F20260101"), ""},
		{posted(s3 + "/b/k?X-Amz-Credential=" + someKeyID + "%2F20260101"), "a presigned URL"},
		{posted(s3 + "/b/k?AWSAccessKeyId=" + someKeyID), "a presigned URL"},
		{posted(s3, "Authorization", ours, sigv4.PayloadHeader, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"), "chunks"},
		{posted(s3, "Authorization", "AWS "+someKeyID+":version2"), "no other signature"},
		{posted(s3, "Authorization", own, "Authorization", ours), "no other signature"},
		{posted(s3, "Authorization", own, sigv4.TokenHeader, token), "a part of a placeholder"},
	} {
		handler, taken := new(server).Intercept(c.request, hostAt(s3))
		if taken != (c.want != "") {
			t.Errorf("%s %v: taken is %v", c.request.URL, c.request.Header, taken)
		}
		if taken {
			reply := httptest.NewRecorder()
			answer(handler, reply, c.request)
			Contains(t, fmt.Sprint(reply.Code, " ", reply.Body), "400 ", c.want)
		}
	}
}

func TestEachProtocolsClientReadsTheError(t *testing.T) {
	readEC2 := func(body io.Reader) string {
		found, _ := ec2query.GetErrorResponseComponents(body)
		return fmt.Sprint(found)
	}
	readXML := func(unwrapped bool) func(io.Reader) string {
		return func(body io.Reader) string {
			found, _ := awsxml.GetErrorResponseComponents(body, unwrapped)
			return fmt.Sprint(found)
		}
	}
	readJSON := func(body io.Reader) string {
		var found map[string]string
		_ = json.NewDecoder(body).Decode(&found)
		return fmt.Sprintf("{%s %s id}", found["__type"], found["message"])
	}
	const form = "application/x-www-form-urlencoded; charset=utf-8"
	for _, c := range []struct {
		service, contentType string
		read                 func(io.Reader) string
	}{
		{"ec2", form, readEC2},
		{"iam", form, readXML(false)},
		{"route53", "application/xml", readXML(false)},
		{"s3", form, readXML(true)},
		{"ssm", "application/x-amz-json-1.1", readJSON},
		{"eks", "", readJSON},
	} {
		origin := "https://" + c.service + ".eu-central-1.amazonaws.com"
		r := posted(origin, "Authorization", signedBy(someKeyID, c.service), "Content-Type", c.contentType)
		reply := httptest.NewRecorder()
		errorWriter(r, hostAt(origin))(reply, refusal.Error{Status: http.StatusForbidden, Message: `<a> & "b"`, RequestID: "id"})
		if got := c.read(reply.Body); got != `{AccessDenied <a> & "b" id}` {
			t.Errorf("%s: the client reads %s", c.service, got)
		}
	}
}

// A controller is the SDK as machine-controller sets it up, before the protocol and a broker, on simulated time.
type controller struct {
	*Rig
	t        *testing.T
	keys     sdk.Credentials
	attempts atomic.Int32
}

func withController(t *testing.T, test func(*testing.T, *controller)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := &controller{Rig: New(t, "acme"), t: t}
		c.Serve("sts.eu-central-1.amazonaws.com:443", c.STS)
		c.Write("config/operators.yaml", strings.Replace(TenantOperator("acme"), "read, revoke", "placeholder", 1))
		c.Configure(Credential("acme", Endpoint, stsOrigin) + fmt.Sprintf("  caBundle: %q\n", c.CA.PEM))
		reply, err := c.Start().As("admin-acme").GetPlaceholder(t.Context(), &pb.GetPlaceholderRequest{Ref: Ref("acme")})
		c.Must(err)
		c.keys.AccessKeyID, c.keys.SecretAccessKey = reply.GetFields()["ACCESS_KEY_ID"], reply.GetFields()["SECRET_ACCESS_KEY"]

		s := &server{Services: protocol.Services{Relay: relay.New(c.Client(Target, Subject("acme")), nil, 0, promauto.With(nil))}}
		c.Serve("agent.test:80", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.attempts.Add(1)
			handler, _ := s.Intercept(r, hostAt(stsOrigin))
			answer(handler, w, r)
		}))
		test(t, c)
	})
}

// Do sends a request to the agent, in place of its host.
func (c *controller) Do(r *http.Request) (*http.Response, error) {
	r.Host, r.URL.Scheme, r.URL.Host = r.URL.Host, "http", "agent.test"
	return (&http.Transport{DialContext: c.Net.Dial, DisableKeepAlives: true}).RoundTrip(r)
}

// calls checks the outcome of a call, the number of attempts, and that the worker was not held up.
func (c *controller) calls(attempts int32, wants ...string) {
	c.t.Helper()
	c.attempts.Store(0)
	start := time.Now()
	client := sts.New(sts.Options{
		Region: "eu-central-1", HTTPClient: c, RetryMaxAttempts: 100,
		Credentials: credentials.StaticCredentialsProvider{Value: c.keys},
	})
	identity, err := client.GetCallerIdentity(c.t.Context(), nil)
	outcome := fmt.Sprint(err)
	if err == nil {
		outcome = *identity.Arn
	}
	Contains(c.t, outcome, wants...)
	if got := c.attempts.Load(); got != attempts || time.Since(start) > 25*time.Second {
		c.t.Errorf("%d attempts took %v", got, time.Since(start))
	}
}

func TestNoFailureHoldsTheWorkerUp(t *testing.T) {
	withController(t, func(t *testing.T, c *controller) {
		c.calls(1, "assumed-role/acme/")

		c.Setenv(Variable("acme")+"_SECRET_ACCESS_KEY", "")
		time.Sleep(2 * time.Second)
		c.calls(1, "api error ServiceUnavailable", "SOURCE_UNAVAILABLE")

		_, err := c.As(Operator).Suspend(t.Context(), &pb.SuspendRequest{Selector: &pb.Selector{Tenant: "acme"}})
		c.Must(err)
		c.calls(1, "api error AccessDenied", "SUSPENDED")

		c.Stop()
		synctest.Wait()
		c.calls(lastAttempt, "api error ServiceUnavailable", "BROKER_UNAVAILABLE")
	})
}

func TestASlowFailureIsNotRepeated(t *testing.T) {
	withController(t, func(_ *testing.T, c *controller) {
		c.STS.Set(fakests.Faults{Before: func(_ http.ResponseWriter, r *http.Request, _ fakests.Call) bool {
			<-r.Context().Done()
			return true
		}})
		c.calls(1, "api error ServiceUnavailable", "UPSTREAM_UNAVAILABLE")
	})
}

func TestASignedBodyHasALimit(t *testing.T) {
	withController(t, func(t *testing.T, c *controller) {
		const start = "Action=GetCallerIdentity&Version=2011-06-15&Padding="
		for size, want := range map[int]string{64 << 10: "assumed-role/acme/", 64<<10 + 1: "over the limit of 64 KiB"} {
			for _, length := range []int{size, -1} {
				body := start + strings.Repeat("x", size-len(start))
				r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, stsOrigin, strings.NewReader(body))
				c.Must(err)
				r.ContentLength = int64(length)
				r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
				c.Must(sigv4.Sign(r, c.keys, sigv4.Hash([]byte(body)), "sts", "eu-central-1", time.Now()))
				reply, err := c.Do(r)
				c.Must(err)
				text, _ := io.ReadAll(reply.Body)
				c.Must(reply.Body.Close())
				Contains(t, string(text), want)
			}
		}
	})
}
