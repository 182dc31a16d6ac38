//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	realSTS    = "https://sts." + home + ".amazonaws.com"
	realIAM    = "https://iam.amazonaws.com"
	realBucket = "https://uploads.s3." + home + ".amazonaws.com"
	// otherMotoAccount is globex's. moto opens an account for whoever assumes a role in it.
	otherMotoAccount = "210987654321"
)

// An awsCaller is the Go SDK, with nothing set but its keys and its network.
type awsCaller struct {
	t      *testing.T
	config aws.Config
}

func newAWSCaller(t *testing.T, web *http.Client, keys aws.Credentials) awsCaller {
	static := credentials.StaticCredentialsProvider{Value: keys}
	return awsCaller{t, aws.Config{Region: home, HTTPClient: web, Credentials: static}}
}

// assuming takes a role as machine-controller does.
func (c awsCaller) assuming(role string) awsCaller {
	emptyID := func(o *stscreds.AssumeRoleOptions) { o.ExternalID = new("") }
	c.config.Credentials = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(c.config), role, emptyID)
	return c
}

// identity returns who AWS takes the caller for, or the error.
func (c awsCaller) identity() string {
	out, err := sts.NewFromConfig(c.config).GetCallerIdentity(c.t.Context(), nil)
	if err != nil {
		return err.Error()
	}
	return *out.Arn
}

// users returns the ARNs of the users in the caller's account, or the error.
func (c awsCaller) users() string {
	out, err := iam.NewFromConfig(c.config).ListUsers(c.t.Context(), nil)
	if err != nil {
		return err.Error()
	}
	var arns []string
	for _, user := range out.Users {
		arns = append(arns, *user.Arn)
	}
	return fmt.Sprint(arns)
}

// newUser makes a user who may do one thing, in the account of m's root, and returns its key.
func (m *moto) newUser(name, action string) aws.Credentials {
	m.iam("CreateUser", "UserName", name)
	m.iam("PutUserPolicy", "UserName", name, "PolicyName", "own", "PolicyDocument", allow(action))
	key := m.iam("CreateAccessKey", "UserName", name)
	return aws.Credentials{AccessKeyID: element(key, "AccessKeyId"), SecretAccessKey: element(key, "SecretAccessKey")}
}

func TestInterceptAWS(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		m := r.startMoto()
		r.frontAt(m.url, Endpoint, realSTS, realIAM, realBucket)
		setRoot := func(tenant string, keys aws.Credentials) {
			r.setRoot(tenant, map[string]string{"accessKeyId": keys.AccessKeyID, "secretAccessKey": keys.SecretAccessKey})
		}

		// acme and globex have bare keys, in two accounts. The root of initech and umbrella may only assume roles.
		setRoot("acme", m.newUser("acme", "*"))
		opener := newAWSCaller(r.t, r.directClient(), m.root).assuming("arn:aws:iam::" + otherMotoAccount + ":role/set-up")
		inOtherAccount, err := opener.config.Credentials.Retrieve(r.t.Context())
		r.Must(err)
		setRoot("globex", (&moto{w: m.w, url: m.url, root: inOtherAccount}).newUser("globex", "*"))
		for _, tenant := range []string{"initech", "umbrella"} {
			m.role(tenant, "iam:ListUsers")
			setRoot(tenant, m.root)
		}
		own := m.newUser("tenant", "*")
		atBucket := func(method, path, body string) string {
			req, err := http.NewRequestWithContext(r.t.Context(), method, realBucket+path, strings.NewReader(body))
			r.Must(err)
			req.Header.Set(sigv4.PayloadHeader, sigv4.Hash([]byte(body)))
			r.Must(sigv4.Sign(req, own, sigv4.Hash([]byte(body)), "s3", home, time.Now()))
			reply, err := r.directClient().Do(req)
			r.Must(err)
			defer reply.Body.Close()
			text, err := io.ReadAll(reply.Body)
			r.Must(err)
			return reply.Status + " " + string(text)
		}
		Contains(r.t, atBucket(http.MethodPut, "/",
			"<CreateBucketConfiguration><LocationConstraint>"+home+"</LocationConstraint></CreateBucketConfiguration>"), "200 OK")
		m.checkSignatures()

		const (
			endpoints = "endpoints: [" + Endpoint + ", " + realSTS + ", " + realIAM + ", " + realBucket + "]"
			rules     = "rules: [{actions: [iam:ListUsers, ec2:DescribeRegions, s3:PutObject]}]"
		)
		r.Configure(r.credential("acme", endpoints, rules, "aws: {}") + r.credential("globex", endpoints, rules, "aws: {}") +
			r.credential("initech", endpoints, "aws: {externalID: id-of-initech, roleARN: "+motoRole("initech")+"}") +
			r.credential("umbrella", endpoints, rules, "aws: {externalID: id-of-umbrella, assumeRoles: ["+motoRole("umbrella")+"]}"))
		r.startBroker()
		r.startAgent(interceptedPod)
		keys := map[string]aws.Credentials{}
		for _, tenant := range []string{"acme", "globex", "initech", "umbrella"} {
			fields := r.placeholder(tenant)
			keys[tenant] = aws.Credentials{AccessKeyID: fields["ACCESS_KEY_ID"], SecretAccessKey: fields["SECRET_ACCESS_KEY"]}
		}
		web := r.podClient()
		inPod := func(keys aws.Credentials) awsCaller { return newAWSCaller(r.t, web, keys) }

		// Each placeholder opens its own account, and half of each opens neither.
		Contains(r.t, inPod(keys["acme"]).identity(), motoAccount+":user/acme")
		if got := inPod(keys["acme"]).users(); !strings.Contains(got, "user/acme") || strings.Contains(got, "globex") {
			r.t.Errorf("acme sees %s", got)
		}
		if got := inPod(keys["globex"]).users(); got != "[arn:aws:iam::"+otherMotoAccount+":user/globex]" {
			r.t.Errorf("globex sees %s", got)
		}
		mixed := aws.Credentials{AccessKeyID: keys["globex"].AccessKeyID, SecretAccessKey: keys["acme"].SecretAccessKey}
		Contains(r.t, inPod(mixed).users(), "api error AccessDenied: credbroker: NOT_ALLOWED")
		Contains(r.t, newAWSCaller(r.t, r.directClient(), keys["acme"]).users(), "InvalidClientTokenId")

		// A tenant's own key goes to AWS, which judges it.
		Contains(r.t, inPod(own).identity(), ":user/tenant")
		mistyped := aws.Credentials{AccessKeyID: own.AccessKeyID, SecretAccessKey: "wrong"}
		Contains(r.t, inPod(mistyped).users(), "SignatureDoesNotMatch")

		// A role signs where the Credential has one, or the caller has assumed one.
		Contains(r.t, inPod(keys["initech"]).identity(), ":assumed-role/initech/initech@")
		Contains(r.t, inPod(keys["initech"]).assuming(motoRole("initech")).users(), "user/acme")
		umbrella := inPod(keys["umbrella"])
		Contains(r.t, umbrella.users(), "api error AccessDenied: User: ")
		Contains(r.t, umbrella.assuming(motoRole("umbrella")).users(), "user/acme")
		Contains(r.t, umbrella.assuming(motoRole("initech")).users(), "spec.aws.assumeRoles does not list")
		_, err = iam.NewFromConfig(inPod(keys["acme"]).config).CreateAccessKey(r.t.Context(), nil)
		Contains(r.t, fmt.Sprint(err), "makes or shows a credential")

		// botocore signs, assumes a role and reads errors in its own way. Each run takes seconds, so they overlap.
		cli := func(keys aws.Credentials, words ...string) *process {
			return r.start(r.inPod(append([]string{
				"AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey,
				"AWS_REGION=" + home,
			}, words...)...)...)
		}
		profile := r.Write("aws-config", fmt.Sprintf("[profile role]\nrole_arn = %s\ncredential_source = Environment\n",
			motoRole("umbrella")))
		content := strings.Repeat("streams ", 20<<10)
		for want, p := range map[string]*process{
			"ETag": cli(keys["acme"], "aws", "s3api", "put-object", "--bucket", "uploads", "--key", "a/b.txt",
				"--body", r.Write("upload", content)),
			"ec2.eu-west-1.amazonaws.com": cli(keys["acme"], "aws", "ec2", "describe-regions"),
			":assumed-role/umbrella/umbrella@": cli(keys["umbrella"], "AWS_CONFIG_FILE="+profile,
				"aws", "--profile", "role", "sts", "get-caller-identity"),
			"(AccessDenied) when calling the DescribeRegions operation: credbroker: NOT_ALLOWED": cli(mixed,
				"aws", "ec2", "describe-regions"),
		} {
			_ = p.wait() // The output shows how it went.
			Contains(r.t, p.out.String(), want)
		}
		if got := atBucket(http.MethodGet, "/a/b.txt", ""); got != "200 OK "+content {
			r.t.Errorf("the upload became %.300s", got)
		}
	})
}
