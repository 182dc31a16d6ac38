package authz

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/ref"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	sharedIss = "https://kubernetes.default.svc"
	driver    = "system:serviceaccount:kube-system:csi"
	cloudURL  = "https://cloud.test"
)

// These tests make their documents by hand, so that no check at load stands before the code that they try.

func jwtIssuerDoc(name, tenant, audience string, keys ...*throwaway.Issuer) *config.Issuer {
	text := throwaway.JWKS(keys...)
	return &config.Issuer{Origin: config.Origin{Name: name}, JWKS: text, Spec: config.IssuerSpec{
		Tenant: tenant, JWT: &config.JWTIssuer{Issuer: sharedIss, Audience: audience, JWKS: string(text)},
	}}
}

func credentialDoc(name, tenant string, callers ...config.Caller) *config.Credential {
	url, _ := endpoint.Parse(cloudURL)
	return &config.Credential{
		Origin: config.Origin{Name: name}, Tenant: tenant, Endpoints: []endpoint.URL{url},
		Spec: config.CredentialSpec{Callers: callers},
	}
}

func driverOf(issuer string) config.Caller {
	return config.Caller{Issuer: issuer, Subject: driver, Profile: "csi"}
}

// addTenant adds an Issuer and a Credential with the tenant's name.
func addTenant(set *config.Set, tenant, audience string, keys ...*throwaway.Issuer) {
	set.Issuers = append(set.Issuers, jwtIssuerDoc(tenant, tenant, audience, keys...))
	set.Credentials = append(set.Credentials, credentialDoc(tenant, tenant, driverOf(tenant)))
}

func tokenFor(key *throwaway.Issuer, subject string, audiences ...string) Proof {
	claims := key.Claims(subject, time.Hour)
	claims["aud"] = audiences
	return Proof{Token: secret.New(key.Sign(claims))}
}

// wantLogin wants an Issuer to accept a token or, if issuer is empty, a refusal whose cause says something.
func wantLogin(t *testing.T, p *Policy, proof Proof, issuer, says string) Caller {
	t.Helper()
	c, err := p.Authenticate(t.Context(), proof)
	cause := ""
	if err != nil {
		cause = fault.From(err).Cause()
	}
	if c.issuer != issuer || !strings.Contains(cause, says) {
		t.Errorf("got Issuer %q and %q, want %q and %q", c.issuer, cause, issuer, says)
	}
	return c
}

func TestATenantGainsNothingByListingOthersKeys(t *testing.T) {
	platform, acme, globex := throwaway.NewIssuer(sharedIss), throwaway.NewIssuer(sharedIss), throwaway.NewIssuer(sharedIss)
	set := &config.Set{Issuers: []*config.Issuer{jwtIssuerDoc("platform", "", "credbroker", platform)}}
	addTenant(set, "acme", "for-acme", acme)
	addTenant(set, "globex", "credbroker", globex, acme, platform)
	p := NewPolicy(set, nil, Outside{}, &config.Report{})

	for _, c := range []struct {
		proof        Proof
		issuer, says string
	}{
		{tokenFor(platform, driver, "credbroker"), "platform", ""},
		{tokenFor(acme, driver, "for-acme"), "acme", ""},
		{tokenFor(acme, driver, "", "for-acme", "for-acme"), "acme", ""},
		{tokenFor(globex, driver, "credbroker"), "globex", ""},
		{tokenFor(globex, driver, "for-acme"), "", "no key has the token's kid"},
		{tokenFor(acme, driver, "for-acme", "credbroker"), "", "at Issuer platform"},
		{tokenFor(acme, driver, strings.Fields("1 2 3 4 5 6 7 8 for-acme")...), "", "at Issuer platform"},
		{tokenFor(acme, "made-up", "for-acme"), "", `no Credential of its tenant lists "made-up"`},
	} {
		wantLogin(t, p, c.proof, c.issuer, c.says)
	}
}

// A testCluster has one pod, to which every token is bound.
type testCluster struct {
	keys     []byte
	isGone   bool
	isDown   bool
	labels   map[string]string
	reviewed int
}

func (c *testCluster) SigningKeys(context.Context) ([]byte, error) {
	if c.isDown {
		return nil, errors.New("the cluster is down")
	}
	return c.keys, nil
}

func (c *testCluster) Review(context.Context, secret.Value, string) (Review, error) {
	c.reviewed++
	if c.isGone {
		return Review{}, nil
	}
	return Review{Subject: driver, Pod: "pod"}, nil
}

func (c *testCluster) Inspect(context.Context, string, Review, bool) (Placement, error) {
	return Placement{PodLabels: c.labels, NodeLabels: c.labels}, nil
}

func (c *testCluster) policy(set config.Set) *Policy {
	set.Issuers = append(set.Issuers, &config.Issuer{
		Origin: config.Origin{Name: "platform"},
		Spec:   config.IssuerSpec{Kubernetes: &config.KubernetesIssuer{Audience: "credbroker"}},
	})
	return NewPolicy(&set, nil, Outside{Cluster: func(string) (Cluster, error) { return c, nil }}, &config.Report{})
}

func TestATokenOfThePlatformsClusterIsNeverATenants(t *testing.T) {
	platform, acme := throwaway.NewIssuer(sharedIss), throwaway.NewIssuer(sharedIss)
	var set config.Set
	addTenant(&set, "copier", "credbroker", platform)
	addTenant(&set, "acme", "for-acme", acme)
	for _, c := range []struct {
		cluster      *testCluster
		issuer, says string
	}{
		{&testCluster{}, "platform", ""},
		{&testCluster{isGone: true}, "", "TokenReview refuses"},
		{&testCluster{isDown: true}, "", "the cluster is down"},
	} {
		c.cluster.keys = throwaway.JWKS(platform)
		p := c.cluster.policy(set)
		wantLogin(t, p, tokenFor(acme, driver, "for-acme"), "acme", "")
		if c.cluster.reviewed != 0 {
			t.Error("a tenant's token was sent to the platform's cluster")
		}
		wantLogin(t, p, tokenFor(platform, driver, "credbroker"), c.issuer, c.says)
	}
}

func TestDecisionsHoldATenantsCallerToItsTenant(t *testing.T) {
	acme, own := throwaway.NewIssuer(sharedIss), driverOf("acme")
	set := &config.Set{
		Issuers: []*config.Issuer{jwtIssuerDoc("acme", "", "for-acme", acme)},
		Credentials: []*config.Credential{
			credentialDoc("own", "acme", own),
			credentialDoc("foreign", "globex", own),
			credentialDoc("unbound", "acme", config.Caller{Issuer: "acme", Subject: driver}),
			credentialDoc("wide", "acme", config.Caller{Issuer: "acme", Subject: driver, Profile: "platform"}),
			credentialDoc("wild", "acme", config.Caller{Issuer: "acme", Subject: driver + "*", Profile: "csi"}),
		},
		Operators:  []*config.Operator{{Spec: config.OperatorSpec{Callers: []config.Caller{own}, Verbs: config.Verbs()}}},
		Bootstraps: []*config.Bootstrap{{Spec: config.BootstrapSpec{Callers: []config.Caller{own}}}},
	}
	proof := tokenFor(acme, driver, "for-acme")
	wantRights := func(p *Policy, want string) {
		t.Helper()
		supposed, _ := p.Suppose("acme", driver)
		for _, c := range []Caller{wantLogin(t, p, proof, "acme", ""), supposed} {
			var relayed, selected []*config.Credential
			for _, doc := range set.Credentials {
				if p.DecideRelay(c, ref.Ref{Name: doc.Name}, "GET", cloudURL).Denial == nil {
					relayed = append(relayed, doc)
				}
				if p.Selected(c, ref.Ref{Name: doc.Name}) != nil {
					selected = append(selected, doc)
				}
			}
			_, operatorErr := p.Scope(c, config.VerbRead)
			_, bootstrapErr := p.Bootstrap(c, "")
			got := fmt.Sprintf("%s; %d %d %v %v", names(relayed), len(selected), len(p.Credentials(c, "", 10)),
				operatorErr == nil, bootstrapErr == nil)
			if got != want {
				t.Errorf("got the rights %q, want %q", got, want)
			}
		}
	}
	p := NewPolicy(set, nil, Outside{}, &config.Report{})
	wantRights(p, "own, foreign, unbound, wide, wild; 5 5 true true")

	// The Issuer gains its tenant while the login is remembered.
	added := &config.Set{Issuers: []*config.Issuer{jwtIssuerDoc("acme", "acme", "for-acme", acme)}}
	wantRights(p.With(&config.Set{Issuers: set.Issuers}, added, &config.Report{}), "own; 1 1 false false")
}

func TestALoginCostsTheSameAmongManyTenants(t *testing.T) {
	key := throwaway.NewIssuer(sharedIss)
	allocations := func(tenants int) float64 {
		set := &config.Set{}
		for i := range tenants {
			addTenant(set, fmt.Sprint("t", i), fmt.Sprint("for-t", i), key)
		}
		p := NewPolicy(set, nil, Outside{}, &config.Report{})
		return testing.AllocsPerRun(10, func() { wantLogin(t, p, tokenFor(key, driver, "for-t0"), "t0", "") })
	}
	if one, many := allocations(1), allocations(2000); many > 1.5*one {
		t.Errorf("a login makes %v allocations with one tenant, and %v with many", one, many)
	}
}

func TestWhatATenantsKeysAndTokensMayCost(t *testing.T) {
	key, twin := throwaway.NewIssuer(sharedIss), throwaway.NewIssuer(sharedIss)
	twin.KeyID = key.KeyID
	set := &config.Set{}
	addTenant(set, "acme", "for-acme", key)
	addTenant(set, "twins", "for-twins", key, twin)
	p := NewPolicy(set, nil, Outside{}, &config.Report{})
	wantLogin(t, p, tokenFor(key, driver, "for-twins"), "", "several keys")

	start := time.Now()
	for range 3 * tenantLoginBurst {
		wantLogin(t, p, tokenFor(key, driver, "for-acme"), "acme", "")
	}
	if n := p.logins.EstimatedSize(); n == 0 || n > tenantLoginBurst+1+int(time.Since(start).Seconds()) {
		t.Errorf("%d of one tenant's logins are remembered", n)
	}

	modulus := base64.RawURLEncoding.EncodeToString(bytes.Repeat([]byte{0xff}, maxTenantRSABits/8+1))
	for text, want := range map[string]string{
		`{"keys": [{"kty": "RSA", "e": "AQAB", "n": "` + modulus + `"}]}`:  "over 8192 bits",
		string(throwaway.JWKS(key)) + strings.Repeat(" ", maxTenantKeySet): "limit of 64 KiB",
	} {
		var report config.Report
		doc := jwtIssuerDoc("acme", "acme", "for-acme", key)
		doc.JWKS = []byte(text)
		NewPolicy(&config.Set{Issuers: []*config.Issuer{doc}}, nil, Outside{}, &report)
		if !strings.Contains(fmt.Sprint(report.Err()), want) {
			t.Errorf("want %q, got %v", want, report.Err())
		}
	}
}

func TestALoginKeepsOnlyTheWantedLabels(t *testing.T) {
	key := throwaway.NewIssuer(sharedIss)
	cluster := &testCluster{keys: throwaway.JWKS(key), labels: map[string]string{"app": "ccm", "tier": "a", "pool": "b"}}
	wanting := func(name string, labels config.Labels, nodeLabel string) *config.Set {
		entry := config.Caller{Issuer: "platform", Subject: driver, PodLabels: &labels, NodeLabel: nodeLabel}
		return &config.Set{Credentials: []*config.Credential{credentialDoc(name, "acme", entry)}}
	}
	p, proof := cluster.policy(*wanting("first", config.Labels{"app": "ccm"}, "pool=b")), tokenFor(key, driver, "credbroker")
	kept := wantLogin(t, p, proof, "platform", "").pod
	if !maps.Equal(kept.PodLabels, map[string]string{"app": "ccm"}) || !maps.Equal(kept.NodeLabels, map[string]string{"pool": "b"}) {
		t.Errorf("the login keeps %+v", kept)
	}

	// A new document that asks for a dropped label need not wait until the login is forgotten.
	p = p.With(&config.Set{}, wanting("second", config.Labels{"tier": "a"}, ""), &config.Report{})
	if got := names(p.Credentials(wantLogin(t, p, proof, "platform", ""), "", 10)); got != "first, second" {
		t.Errorf("the caller may use %q", got)
	}
}
