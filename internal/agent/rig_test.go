package agent_test

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/credbroker/credbroker/internal/agent"
	"github.com/credbroker/credbroker/internal/secret"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
)

const (
	placeholder = "placeholder-0123456789"
	agentURL    = "http://127.0.0.1:9911"
	defaultRole = "arn:aws:iam::000000000000:role/credbroker"
	home        = "eu-central-1"
)

// A pod is an agent, and the AWS SDK as its controller.
type pod struct {
	*Rig
	t      *testing.T
	preset string
	log    *Sink
	http   *http.Client
}

// eachPreset runs a test on simulated time. Neither broker nor agent has started.
func eachPreset(t *testing.T, test func(*testing.T, *pod), only ...string) {
	t.Helper()
	for _, preset := range agent.Presets() {
		if len(only) == 0 || slices.Contains(only, preset.Name) {
			t.Run(preset.Name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := New(t, "acme", "globex")
					test(t, &pod{r, t, preset.Name, &Sink{}, &http.Client{Transport: &http.Transport{DialContext: r.Net.Dial}}})
				})
			})
		}
	}
}

func (p *pod) startAgent(references ...string) {
	presets := agent.Presets()
	ctx, stop := context.WithCancel(context.Background())
	a := agent.Start(ctx, p.Client(Target, Subject("acme")), agent.Options{
		Preset:     presets[slices.IndexFunc(presets, func(preset agent.Preset) bool { return preset.Name == p.preset })],
		References: references, Placeholder: secret.New(placeholder), Logger: slog.New(slog.NewTextHandler(p.log, nil)),
	})
	p.t.Cleanup(func() {
		stop()
		a.Wait()
	})
	p.Serve("127.0.0.1:9911", a)
	synctest.Wait()
}

// An ask is what a controller sends. Its zero fields are the right ones.
type ask struct{ keyID, placeholder, role, region, path, as string }

type token string

func (t token) GetIdentityToken() ([]byte, error) { return []byte(t), nil }

// retrieve uses the SDK's own client for the preset's protocol, with its retries and no cache.
func (p *pod) retrieve(a ask) (aws.Credentials, error) {
	or := func(value, usual string) string { return map[bool]string{true: usual, false: value}[value == ""] }
	proof, role := or(a.placeholder, placeholder), or(a.role, defaultRole)
	options := sts.Options{Region: or(a.region, home), BaseEndpoint: new(agentURL), HTTPClient: p.http}
	switch or(a.as, p.preset) {
	case "sdk":
		return endpointcreds.New(agentURL+"/credentials"+a.path, func(o *endpointcreds.Options) {
			o.HTTPClient, o.AuthorizationToken = p.http, proof
		}).Retrieve(p.t.Context())
	case "gardener":
		return stscreds.NewWebIdentityRoleProvider(sts.New(options), role, token(proof)).Retrieve(p.t.Context())
	default:
		options.Credentials = credentials.NewStaticCredentialsProvider(or(a.keyID, "CREDBROKER"), proof, "")
		return stscreds.NewAssumeRoleProvider(sts.New(options), role, func(o *stscreds.AssumeRoleOptions) {
			o.ExternalID = new("the-tenants-own")
		}).Retrieve(p.t.Context())
	}
}

func (p *pod) get(a ask) aws.Credentials {
	p.t.Helper()
	keys, err := p.retrieve(a)
	p.Must(err)
	if !keys.HasKeys() || keys.SessionToken == "" || keys.Expired() {
		p.t.Fatalf("%s, until %v, is of no use", keys.AccessKeyID, keys.Expires)
	}
	return keys
}

// refused wants an error that the SDK could read, with a request id and each of wants.
func (p *pod) refused(a ask, wants ...string) string {
	p.t.Helper()
	_, err := p.retrieve(a)
	if err == nil {
		p.t.Fatalf("%+v was served", a)
	}
	Contains(p.t, err.Error(), append(wants, "credbroker: ", "(request id ")...)
	return err.Error()
}
