package broker_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/internal/cloud/awsname"
	"github.com/credbroker/credbroker/internal/cloud/sigv4"
	"github.com/credbroker/credbroker/internal/cloud/stsxml"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

// A sentTo is where a request went, and what it was signed for.
type sentTo struct{ host, service, region string }

// Do records a request in place of sending it.
func (s *sentTo) Do(req *http.Request) (*http.Response, error) {
	signature, _ := sigv4.Parse(req)
	*s = sentTo{req.URL.Host, signature.Service, signature.Region}
	return nil, context.Canceled
}

// The SDK's own endpoint rules say where each call goes, and for which region it is signed.
func TestRelayAtEveryVariantOfAWSEndpoint(t *testing.T) {
	withAWS(t, bareKey(), func(t *testing.T, r *awsRig) {
		var got sentTo
		cloud := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			signature, _ := sigv4.Parse(req)
			if signature.KeyID == Root("acme").ID {
				got = sentTo{req.Host, signature.Service, signature.Region}
			}
			stsxml.Reply(w, req.FormValue("Action"), "id", struct{}{})
		})
		served := map[string]bool{}
		for _, region := range []string{
			"us-east-2", "ap-east-1", "us-gov-east-1", "cn-north-1", "cn-northwest-1", "eusc-de-east-1",
			"us-iso-west-1", "us-isob-east-1", "eu-isoe-west-1", "us-isof-east-1",
		} {
			for _, v := range []awsname.Variant{{}, {FIPS: true}, {DualStack: true}, {FIPS: true, DualStack: true}} {
				for _, call := range callsInVariant(t.Context(), region, v, r.keys) {
					var want sentTo
					_ = call(&want)
					if want.service == "sts" && v.STS(region) != "https://"+want.host {
						t.Errorf("STS is at %s, not at %s", want.host, v.STS(region))
					}
					if !served[want.host] {
						r.Serve(want.host+":443", cloud)
						served[want.host] = true
					}
					r.configure(bareKey(Endpoint, "https://"+want.host) + "  rules: [{actions: [iam:ListRoles]}]\n")
					got = sentTo{}
					if err := call(r); err != nil || got != want {
						t.Errorf("%s %+v: the SDK sent %v, and the broker %v: %v", region, v, want, got, err)
					}
				}
			}
		}
	})
}

func callsInVariant(ctx context.Context, region string, v awsname.Variant, keys aws.Credentials) []func(aws.HTTPClient) error {
	fips := map[bool]aws.FIPSEndpointState{true: aws.FIPSEndpointStateEnabled}[v.FIPS]
	dualStack := map[bool]aws.DualStackEndpointState{true: aws.DualStackEndpointStateEnabled}[v.DualStack]
	static := credentials.StaticCredentialsProvider{Value: keys}
	return []func(aws.HTTPClient) error{
		func(web aws.HTTPClient) error {
			_, err := sts.New(sts.Options{
				Region: region, HTTPClient: web, Retryer: aws.NopRetryer{}, Credentials: static,
				EndpointOptions: sts.EndpointResolverOptions{UseFIPSEndpoint: fips, UseDualStackEndpoint: dualStack},
			}).GetCallerIdentity(ctx, nil)
			return err
		},
		func(web aws.HTTPClient) error {
			_, err := iam.New(iam.Options{
				Region: region, HTTPClient: web, Retryer: aws.NopRetryer{}, Credentials: static,
				EndpointOptions: iam.EndpointResolverOptions{UseFIPSEndpoint: fips, UseDualStackEndpoint: dualStack},
			}).ListRoles(ctx, nil)
			return err
		},
	}
}

func TestResolveFindsAnyVariantOfEC2(t *testing.T) {
	const dualStack = "https://ec2.eu-central-1.api.aws"
	for paired, want := range map[string]string{dualStack: dualStack, dualStack + ", " + Endpoint: Endpoint} {
		bubble(t, func(t *testing.T, r *Rig) {
			r.Configure(Credential("acme", Endpoint, paired))
			c := r.Start().Client(Target, Subject("acme"))
			for _, fields := range []string{``, `"region": "eu-central-1"`} {
				got, err := c.ResolveProviderSpec(t.Context(), []byte(specOf("aws", fields)), nil)
				r.Must(err)
				Contains(t, got.Spec.Reveal(), `"region":"eu-central-1"`)
				if endpoint := r.LastDecision().Endpoint; endpoint != want {
					t.Errorf("of %s, it chose %s", paired, endpoint)
				}
			}
			_, err := c.ResolveProviderSpec(t.Context(), []byte(specOf("aws", `"region": "eu-west-1"`)), nil)
			Contains(t, outcomeOf(err), "ENDPOINT_NOT_PAIRED")
		})
	}
}

func TestRelayRefusesWhatAWSAddsToSTS(t *testing.T) {
	withAWS(t, bareKey()+"  rules: [{actions: ['*']}]\n", func(t *testing.T, r *awsRig) {
		call := func(action string) string {
			return r.byName(r.request(t.Context(), "POST", awsSTS, fmt.Sprintf("Action=%s&Version=2011-06-15", action)))
		}
		for _, action := range strings.Fields("GetScopedCredentials GetWebIdentityToken AssumeRoot IssueSomethingNew") {
			Contains(t, call(action), "makes or shows a credential")
		}
		wantCalls(t, r.Rig, 0)
		Contains(t, call("DecodeAuthorizationMessage"), "The stand-in does not have this action")
	})
}
