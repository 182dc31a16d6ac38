package broker_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/wire"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	awsSTS = "https://sts.eu-central-1.amazonaws.com"
	awsS3  = "https://s3.eu-central-1.amazonaws.com"
	// asRoot is who the stand-in for STS says that a root is.
	asRoot = "arn:aws:iam::111122223333:user/credbroker"
)

// An awsRig has the stand-in for STS at its real name, so that GetCallerIdentity shows whose key signed a call.
type awsRig struct {
	*Rig
	t     *testing.T
	relay http.RoundTripper
	// keys is acme's placeholder.
	keys aws.Credentials
}

// bareKey is a Credential with no role.
func bareKey(oldNew ...string) string {
	return Credential("acme", append(oldNew, "    roleARN: "+Role("acme")+"\n", "")...)
}

func withAWS(t *testing.T, document string, test func(*testing.T, *awsRig)) {
	t.Helper()
	bubble(t, func(t *testing.T, rig *Rig) {
		r := &awsRig{Rig: rig, t: t}
		r.Serve("sts.eu-central-1.amazonaws.com:443", r.STS)
		r.Write("config/operators.yaml", strings.Replace(TenantOperator("acme"), "read, revoke", "placeholder", 1))
		r.configure(document)
		r.relay = r.Start().Client(Target, Subject("acme")).Relay("acme")
		reply, err := r.As("admin-acme").GetPlaceholder(t.Context(), &pb.GetPlaceholderRequest{Ref: Ref("acme")})
		r.Must(err)
		fields := reply.GetFields()
		r.keys = aws.Credentials{AccessKeyID: fields["ACCESS_KEY_ID"], SecretAccessKey: fields["SECRET_ACCESS_KEY"]}

		test(t, r)
		recorded := r.Audit.String() + r.Log.String()
		for _, hidden := range []string{"marker", "stand-in/", r.keys.AccessKeyID, r.keys.SecretAccessKey} {
			if strings.Contains(recorded, hidden) {
				t.Errorf("%s is in:\n%s", hidden, recorded)
			}
		}
	})
}

func (r *awsRig) configure(document string) {
	document = strings.Replace(document, Endpoint, strings.Join([]string{Endpoint, awsSTS, awsS3}, ", "), 1)
	r.Configure(document + fmt.Sprintf("  caBundle: %q\n", r.CA.PEM))
}

// Do sends a signed request as an agent does.
func (r *awsRig) Do(req *http.Request) (*http.Response, error) {
	var p wire.Placeholder
	p.ID, _ = placeholder.Find(req.Header.Get("Authorization"))
	if req.Header.Get(sigv4.PayloadHeader) == "" {
		body, err := io.ReadAll(req.Body)
		r.Must(err)
		req.Body, p.BodySHA256 = io.NopCloser(strings.NewReader(string(body))), sigv4.Hash(body)
	}
	return r.relay.RoundTrip(req.WithContext(wire.WithPlaceholder(req.Context(), p)))
}

func (r *awsRig) sts(keys aws.Credentials) *sts.Client {
	return sts.New(sts.Options{
		Region: "eu-central-1", HTTPClient: r, Retryer: aws.NopRetryer{},
		Credentials: credentials.StaticCredentialsProvider{Value: keys},
	})
}

// outcomeOf returns the broker's reason and message for an error.
func outcomeOf(err error) string {
	if failure, ok := errors.AsType[*client.Error](err); ok {
		return failure.Reason + ": " + failure.Message
	}
	return fmt.Sprint(err)
}

// actsAs checks who AWS takes the holder of some keys for, or else why the call failed.
func (r *awsRig) actsAs(keys aws.Credentials, want string) {
	r.t.Helper()
	identity, err := r.sts(keys).GetCallerIdentity(r.t.Context(), nil)
	if err != nil {
		Contains(r.t, outcomeOf(err), want)
		return
	}
	Contains(r.t, *identity.Arn, want)
}

func (r *awsRig) tryAssume(keys aws.Credentials, in sts.AssumeRoleInput) (aws.Credentials, error) {
	in.RoleSessionName = new("chosen-by-the-caller")
	out, err := r.sts(keys).AssumeRole(r.t.Context(), &in)
	if err != nil {
		return aws.Credentials{}, err
	}
	c := out.Credentials
	return aws.Credentials{AccessKeyID: *c.AccessKeyId, SecretAccessKey: *c.SecretAccessKey, SessionToken: *c.SessionToken}, nil
}

// assume sends an empty ExternalId, as machine-controller does.
func (r *awsRig) assume(role string) aws.Credentials {
	r.t.Helper()
	in := sts.AssumeRoleInput{RoleArn: &role, DurationSeconds: new(int32(900)), ExternalId: new("")}
	session, err := r.tryAssume(r.keys, in)
	r.Must(err)
	return session
}

func (r *awsRig) request(ctx context.Context, method, url, body string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	r.Must(err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return req
}

// text returns a reply's status and body, or else why there is none.
func (r *awsRig) text(reply *http.Response, err error) string {
	if err != nil {
		return outcomeOf(err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	r.Must(err)
	return reply.Status + " " + string(body)
}

// byName relays an unsigned request.
func (r *awsRig) byName(req *http.Request) string {
	return r.text(r.relay.RoundTrip(req))
}

// signed relays a request as an agent does.
func (r *awsRig) signed(req *http.Request) string {
	return r.text(r.Do(req))
}

func (r *awsRig) mints() (mints []fakests.Call) {
	for _, call := range r.STS.Calls() {
		if call.Form.Get("Action") == "AssumeRole" {
			mints = append(mints, call)
		}
	}
	return mints
}

const whoAmI = "Action=GetCallerIdentity&Version=2011-06-15"

func TestBareKeySignsCallsAndIsNeverHandedOut(t *testing.T) {
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		if len(r.keys.AccessKeyID) != 20 || len(r.keys.SecretAccessKey) != 40 {
			t.Errorf("the placeholder is %+v", r.keys)
		}
		r.actsAs(r.keys, asRoot)
		if line := r.LastAudit(); line.Operation != "sts:GetCallerIdentity" || line.Status != 200 || line.CloudRequestID == "" {
			t.Errorf("the audit line is %+v", line)
		}
		Contains(t, r.byName(r.request(t.Context(), "POST", awsSTS, whoAmI)), asRoot)
		r.As(Subject("acme")).Refused("acme", fault.RelayOnly)

		// The placeholder outlasts the root, which may be a session.
		r.SetRoot("acme", fakests.Key{ID: "ASIANEWROOT", Secret: "root/marker/new", Token: "root/marker/token"})
		time.Sleep(2 * time.Second)
		r.actsAs(r.keys, asRoot)
		if got := lastCall(r.Rig).KeyID; got != "ASIANEWROOT" || r.mints() != nil {
			t.Errorf("%s signed, after %d mints", got, len(r.mints()))
		}

		revoked, err := r.As(Operator).Revoke(t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Credential: "acme"}})
		r.Must(err)
		if roles := revoked.GetRevocation().GetRoles(); len(roles) != 1 || roles[0].GetValidUntil() != nil {
			t.Errorf("a revoke says that a copy may still work: %v", roles)
		}
	})
}

func TestProbeOfABareKeyCallsSTS(t *testing.T) {
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		probe := func() string {
			reply, err := r.As(Operator).Probe(t.Context(), &pb.ProbeRequest{Ref: Ref("acme")})
			r.Must(err)
			return reply.GetReason()
		}
		if reason := probe(); reason != "" || lastCall(r.Rig).Form.Get("Action") != "GetCallerIdentity" {
			t.Errorf("a good key gave %q", reason)
		}
		r.Setenv(Variable("acme")+"_SECRET_ACCESS_KEY", "root/marker/wrong")
		if reason := probe(); reason != string(fault.UpstreamRefused) {
			t.Errorf("a wrong key gave %q", reason)
		}
	})
}

func TestRelayedRoleIsConfinedAndMintedAgainWhenRejected(t *testing.T) {
	withAWS(t, Credential("acme")+"  relayOnly: true\n", func(t *testing.T, r *awsRig) {
		r.actsAs(r.keys, "assumed-role/acme/acme@")
		r.actsAs(r.keys, "assumed-role/acme/acme@")
		if len(r.mints()) != 1 {
			t.Fatalf("%d mints", len(r.mints()))
		}
		Contains(t, r.mints()[0].Form.Get("Policy"), "aws:RequestedRegion", `"Deny","Action":["sts:*"`)

		r.STS.Set(answering(http.StatusForbidden, "ExpiredToken"))
		r.actsAs(r.keys, "ExpiredToken")
		r.STS.Set(fakests.Faults{})
		r.actsAs(r.keys, "assumed-role/acme/acme@")
		if len(r.mints()) != 2 {
			t.Errorf("%d mints", len(r.mints()))
		}
	})
}

func TestAWSSignatureIsVerifiedInFull(t *testing.T) {
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		sign := func(keys aws.Credentials, service string, at time.Time) *http.Request {
			req := r.request(t.Context(), "POST", awsSTS, whoAmI)
			r.Must(sigv4.Sign(req, keys, sigv4.Hash([]byte(whoAmI)), service, "eu-central-1", at))
			return req
		}
		changed := func(change func(*http.Request)) *http.Request {
			req := sign(r.keys, "sts", time.Now())
			change(req)
			return req
		}
		otherBody := io.NopCloser(strings.NewReader(strings.Replace(whoAmI, "2011", "2012", 1)))
		wrongSecret, madeUpToken := r.keys, r.keys
		wrongSecret.SecretAccessKey = strings.Repeat("A", 40)
		madeUpToken.SessionToken = placeholder.SessionToken(Role("acme"), time.Now().Add(time.Hour))
		for name, req := range map[string]*http.Request{
			"wrong secret":    sign(wrongSecret, "sts", time.Now()),
			"made-up token":   sign(madeUpToken, "sts", time.Now()),
			"old and wrong":   sign(wrongSecret, "sts", time.Now().Add(-16*time.Minute)),
			"other host":      changed(func(req *http.Request) { req.Host, req.URL.Host = "", Endpoint[len("https://"):] }),
			"other body":      changed(func(req *http.Request) { req.Body = otherBody }),
			"unsigned target": changed(func(req *http.Request) { req.Header.Set("X-Amz-Target", "Service.Action") }),
			"stated payload":  changed(func(req *http.Request) { req.Header.Set(sigv4.PayloadHeader, sigv4.UnsignedPayload) }),
		} {
			if got := r.signed(req); !strings.HasPrefix(got, "NOT_ALLOWED: the placeholder is not") {
				t.Errorf("%s: %s", name, got)
			}
		}
		for _, skew := range []time.Duration{-16 * time.Minute, 16 * time.Minute} {
			Contains(t, r.signed(sign(r.keys, "sts", time.Now().Add(skew))), "CLOCK_SKEW", "check the clocks")
		}
		Contains(t, r.signed(sign(r.keys, "s3", time.Now())), "signed for another service")

		// The hash is that of the signed body, and another body follows.
		id, _ := placeholder.Find(r.keys.AccessKeyID)
		ctx := wire.WithPlaceholder(t.Context(), wire.Placeholder{ID: id, BodySHA256: sigv4.Hash([]byte(whoAmI))})
		swapped := r.request(ctx, "POST", awsSTS, strings.Replace(whoAmI, "2011", "2012", 1))
		swapped.Header = sign(r.keys, "sts", time.Now()).Header
		Contains(t, r.byName(swapped), "does not have the SHA-256 that was signed")

		wantCalls(t, r.Rig, 0)
		Contains(t, r.signed(sign(r.keys, "sts", time.Now().Add(-14*time.Minute))), asRoot)
	})
}

func TestAnEmulatorGetsTheRegionThatTheCallerSignedFor(t *testing.T) {
	const emulator = "https://emulator.test"
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		r.Serve("emulator.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			signature, _ := sigv4.Parse(req)
			_, _ = io.WriteString(w, "signed for "+signature.Region)
		}))
		call := func(endpoints, region string) string {
			r.Configure(bareKey(Endpoint, endpoints) + fmt.Sprintf("  caBundle: %q\n", r.CA.PEM))
			req := r.request(t.Context(), "POST", emulator, whoAmI)
			r.Must(sigv4.Sign(req, r.keys, sigv4.Hash([]byte(whoAmI)), "sts", region, time.Now()))
			return r.signed(req)
		}
		Contains(t, call(emulator, "ap-south-1"), "signed for ap-south-1")
		Contains(t, call(emulator+", "+Endpoint, "eu-central-1"), "signed for eu-central-1")
		Contains(t, call(emulator+", "+Endpoint, "us-east-1"), "signed for us-east-1") // STS has a global endpoint.
		Contains(t, call(emulator+", "+Endpoint, "ap-south-1"), "add it to spec.aws.regions")
	})
}

// serveS3 checks signatures by a key, and answers with the path, the payload hash and the body's length.
// Like S3, it quotes the request when it refuses one.
func (r *awsRig) serveS3(key fakests.Key) {
	r.Serve("s3.eu-central-1.amazonaws.com:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		stated := req.Header.Get(sigv4.PayloadHeader)
		signature, err := sigv4.Parse(req)
		if err == nil && signature.Service == "s3" && signature.MatchesHash(req, stated, secret.New(key.Secret)) {
			_, _ = fmt.Fprint(w, req.RequestURI, " ", stated, " ", len(body))
			return
		}
		canonical := "x-amz-security-token:" + req.Header.Get(sigv4.TokenHeader) + "\n"
		w.WriteHeader(http.StatusForbidden)
		_, _ = fmt.Fprintf(w, "SignatureDoesNotMatch <%s> <%s> <% x>", signature.MAC, canonical, canonical)
	}))
}

const s3Rules = "  rules: [{actions: [s3:PutObject, s3:GetObject]}]\n"

func TestS3UploadStreamsAndKeepsItsPath(t *testing.T) {
	withAWS(t, bareKey()+s3Rules, func(t *testing.T, r *awsRig) {
		r.serveS3(Root("acme"))
		const path = "/bucket/a%20b%2Bc%3Dd%24"
		content := strings.Repeat("x", 100<<10)
		upload := func(url, stated string, header ...string) string {
			req := r.request(t.Context(), "PUT", url, content)
			req.Header = http.Header{sigv4.PayloadHeader: {stated}}
			if header != nil {
				req.Header.Set(header[0], header[1])
			}
			r.Must(sigv4.Sign(req, r.keys, stated, "s3", "eu-central-1", time.Now()))
			return r.signed(req)
		}
		for _, stated := range []string{sigv4.UnsignedPayload, sigv4.Hash([]byte(content))} {
			Contains(t, upload(awsS3+path, stated), "200 OK "+path+" "+stated+" 102400")
		}
		unsigned := r.request(t.Context(), "PUT", awsS3+path, content)
		unsigned.Header = http.Header{}
		Contains(t, r.byName(unsigned), "200 OK "+path+" UNSIGNED-PAYLOAD 102400")

		Contains(t, upload(awsS3+path, "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"), "whose chunks are each signed")
		Contains(t, r.byName(r.request(t.Context(), "GET", awsS3+path+"?X-Amz-Credential=other", "")), "a presigned URL")
		Contains(t, upload(awsS3+path, sigv4.UnsignedPayload, "Range", "bytes=0-9"), "relays no range")
		Contains(t, upload(awsS3+path, sigv4.UnsignedPayload, "X-Amz-Meta-A_b", "c"), "an underscore")
	})
}

func TestAWSRefusalOfASignatureIsMasked(t *testing.T) {
	withAWS(t, bareKey()+s3Rules, func(t *testing.T, r *awsRig) {
		const token = "root/marker+token=="
		r.SetRoot("acme", fakests.Key{ID: "ASIAROOT", Secret: "root/marker/mistyped", Token: token})
		r.serveS3(Root("acme"))
		req := r.request(t.Context(), "GET", awsS3+"/bucket/key", "")
		req.Header = http.Header{}
		Contains(t, r.byName(req), "SignatureDoesNotMatch <"+strings.Repeat("*", 64)+">",
			"token:"+strings.Repeat("*", len(token))+"\n", "3a "+strings.Repeat("*", 3*len(token)-1)+" 0a>")
	})
}

var listsGlobex = "    assumeRoles: [" + Role("globex") + "]\n    externalID: the-operators\n"

func TestAssumeRoleGivesAPlaceholderSession(t *testing.T) {
	for name, document := range map[string]string{"bare key": bareKey(), "role": Credential("acme")} {
		t.Run(name, func(t *testing.T) {
			withAWS(t, document+listsGlobex, func(t *testing.T, r *awsRig) {
				r.STS.AddRole(Role("globex"), fakests.Role{ExternalID: "the-operators"})
				session := r.assume(Role("globex"))
				if session.AccessKeyID != r.keys.AccessKeyID || session.SecretAccessKey == r.keys.SecretAccessKey {
					t.Errorf("the session is %+v", session)
				}
				before := len(r.mints())
				r.actsAs(session, "assumed-role/globex/acme@")
				r.actsAs(r.assume(Role("globex")), "assumed-role/globex/acme@")
				mints := r.mints()[before:]
				if len(mints) != 1 || mints[0].KeyID != Root("acme").ID {
					t.Fatalf("the mints are %v", mints)
				}
				Contains(t, mints[0].Form.Get("Policy"), "aws:RequestedRegion", `"Deny","Action":["sts:*"`, "iam:PassRole")

				// The placeholder itself is still what it was, and a token opens nothing without its own secret.
				r.actsAs(r.keys, map[string]string{"bare key": asRoot, "role": "assumed-role/acme/"}[name])
				prolonged := session
				prolonged.SessionToken = placeholder.SessionToken(Role("globex"), time.Now().Add(time.Hour))
				r.actsAs(prolonged, "NOT_ALLOWED: the placeholder is not")

				time.Sleep(17 * time.Minute)
				r.actsAs(session, "the session has expired")
				session = r.assume(Role("globex"))
				r.configure(document)
				r.actsAs(session, "which spec.aws.assumeRoles does not list")
			})
		})
	}
}

func TestAssumeRoleIsNeverSentOn(t *testing.T) {
	withAWS(t, Credential("acme"), func(t *testing.T, r *awsRig) {
		own := r.assume(Role("acme"))
		r.actsAs(own, "assumed-role/acme/acme@")
		role := new(Role("acme"))
		for want, in := range map[string]sts.AssumeRoleInput{
			"does not list":        {RoleArn: new(Role("globex"))},
			"cannot narrow":        {RoleArn: role, Policy: new("{}")},
			"DurationSeconds must": {RoleArn: role, DurationSeconds: new(int32(43201))},
		} {
			_, err := r.tryAssume(r.keys, in)
			Contains(t, outcomeOf(err), want)
		}
		_, err := r.tryAssume(own, sts.AssumeRoleInput{RoleArn: role})
		Contains(t, outcomeOf(err), "a session cannot call")
		unsigned := r.request(t.Context(), "POST", awsSTS, "Action=AssumeRole&Version=2011-06-15&RoleArn="+*role)
		Contains(t, r.byName(unsigned), "only if it is signed with the placeholder")
		if len(r.mints()) != 1 {
			t.Errorf("STS saw %v", r.mints())
		}
	})
}

func TestOrdersReachAnAssumedRole(t *testing.T) {
	withAWS(t, bareKey()+listsGlobex, func(t *testing.T, r *awsRig) {
		session := r.assume(Role("globex"))
		r.actsAs(session, "assumed-role/globex/")
		first := lastCall(r.Rig).KeyID
		operator, acme := r.As(Operator), &pb.Selector{Credential: "acme"}
		revoked, err := operator.Revoke(t.Context(), &pb.RevokeRequest{Selector: acme})
		r.Must(err)
		Contains(t, revoked.String(), first, "aws:acme:"+Role("globex"))
		r.actsAs(session, "assumed-role/globex/")
		if lastCall(r.Rig).KeyID == first {
			t.Error("a revoked session is still in use")
		}

		_, err = operator.Suspend(t.Context(), &pb.SuspendRequest{Selector: acme})
		r.Must(err)
		r.actsAs(session, "SUSPENDED")
		_, err = r.tryAssume(r.keys, sts.AssumeRoleInput{RoleArn: new(Role("globex"))})
		Contains(t, outcomeOf(err), "SUSPENDED")
	})
}

func TestRefusalOfAListedRoleNamesTheFix(t *testing.T) {
	withAWS(t, bareKey()+listsGlobex, func(_ *testing.T, r *awsRig) {
		r.STS.AddRole(Role("globex"), fakests.Role{ExternalID: "the-callers"})
		session, err := r.tryAssume(r.keys, sts.AssumeRoleInput{RoleArn: new(Role("globex")), ExternalId: new("the-callers")})
		r.Must(err)
		r.actsAs(session, "a session of "+Role("globex")+"; an operator must check its trust policy and spec.aws.externalID")
		r.actsAs(r.keys, asRoot)
	})
}

func TestFieldsThatNeedARole(t *testing.T) {
	paired := []string{Endpoint, Endpoint + ", " + awsSTS}
	lists := func(role string) string { return "    assumeRoles: [" + role + "]\n" }
	for document, want := range map[string]string{
		bareKey() + "    externalID: abc\n":                              "externalID: applies only to the sessions of a role",
		bareKey() + "    sourceIPs: [203.0.113.1]\n":                     "sourceIPs: applies only",
		bareKey() + "    maxHopLimit: 0\n":                               "maxHopLimit: must be from 1 to 64",
		bareKey(paired...) + listsGlobex + Revoker:                       "revokerRoleARN: applies only",
		bareKey("envRef: {name: MACHINE_ACME}", "ambient: {}"):           "roleARN: is required with an ambient source",
		bareKey() + listsGlobex:                                          "add " + awsSTS + " to spec.endpoints",
		bareKey(paired...) + lists(Role("*")):                            "assumeRoles[0]: must be the ARN of a role",
		Credential("acme", paired...) + lists(Role("revoker")) + Revoker: "is the revoker role",

		Credential("acme", paired...) + lists("arn:aws-cn:iam::111122223333:role/a"): "is outside the partition aws",
	} {
		Contains(t, check(t, document).Error(), want)
	}
	for document, want := range map[string]string{
		bareKey(paired...) + listsGlobex:                                    "[]",
		bareKey(Endpoint, "https://iam.amazonaws.com"):                      "[]",
		bareKey(paired...) + listsGlobex + "    sourceIPs: [203.0.113.1]\n": "not the calls that the root signs",
		bareKey(paired...) + listsGlobex + "    regions: [eu-west-1]\n":     "add https://sts.eu-west-1.amazonaws.com",
	} {
		found := report(t, document)
		if found.Err() != nil || (want == "[]") != (len(found.Warnings()) == 0) {
			t.Errorf("%s: got %v", document, found.All())
		}
		Contains(t, fmt.Sprint(found.Warnings()), want)
	}
}

func TestBareKeyWritesNoBootData(t *testing.T) {
	storage := "  storage: [ClusterObjectStore]\n  s3: {credential: acme, region: eu-central-1, bucket: boot}\n"
	found := report(t, bareKey(Endpoint, awsS3)+Bootstrap("acme")+storage)
	Contains(t, fmt.Sprint(found.All()), "cannot write there: Credential acme has no spec.aws.roleARN")
}

func TestSpecsOfABareKeyAreRelayed(t *testing.T) {
	withAWS(t, bareKey()+listsGlobex, func(t *testing.T, r *awsRig) {
		for _, c := range []struct {
			role       string
			unmodified bool
			want       pb.SpecOutcome
		}{
			{"", false, pb.SpecOutcome_SPEC_OUTCOME_RELAYED},
			{Role("globex"), true, pb.SpecOutcome_SPEC_OUTCOME_RELAYED},
			{Role("acme"), true, pb.SpecOutcome_SPEC_OUTCOME_REFUSED},
			// This caller would relay by name, and so act as the root, in another account than the Machine names.
			{Role("globex"), false, pb.SpecOutcome_SPEC_OUTCOME_REFUSED},
		} {
			spec := fmt.Sprintf(
				`{"cloudProvider": "aws", "cloudProviderSpec": {"region": "eu-central-1", "assumeRoleARN": %q}}`, c.role)
			question := &pb.ExplainProviderSpecRequest{ProviderSpec: spec, UnmodifiedController: c.unmodified}
			reply, err := r.As(Subject("acme")).ExplainProviderSpec(t.Context(), question)
			if err != nil || reply.GetOutcome() != c.want {
				t.Errorf("%+v: got %v, %v", c, reply, err)
			}
		}
	})
}
