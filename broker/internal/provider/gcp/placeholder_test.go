package gcp

import (
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

var (
	sharedKey = secret.New("0123456789abcdef0123456789abcdef")
	acme      = placeholder.New(sharedKey, "acme", "acme-google", 1)
	globex    = placeholder.New(sharedKey, "globex", "globex-google", 1)

	errNoRoot = errors.New("there is no root")
)

// rootOf reads a root that has this text.
func rootOf(text string) func() (root.Root, error) {
	return func() (root.Root, error) {
		return root.FromSecret(&config.Credential{}, "the Secret", []string{"SERVICE_ACCOUNT"}, fields, func(string) ([]byte, error) { return []byte(text), nil })
	}
}

func noRoot() (root.Root, error) { return root.Root{}, errNoRoot }

// prepared returns the minter of a Credential with more fields in spec.gcp and in spec, and the problems found.
func prepared(gcp, spec map[string]any) (*minter, *config.Report) {
	fields := map[string]any{"scopes": []string{scopePrefix + "compute"}}
	maps.Copy(fields, gcp)
	whole := map[string]any{
		"from":      map[string]any{"envRef": map[string]string{"name": "MACHINE_ACME"}},
		"callers":   []config.Caller{{Issuer: "platform", Subject: "controller"}},
		"endpoints": []string{"https://compute.googleapis.com"},
		"gcp":       fields,
	}
	maps.Copy(whole, spec)
	report := &config.Report{}
	set := config.ParseResource("test", "Credential", "acme", whole, report)
	return New(nil, nil).Prepare(set.Credentials[0], report).(*minter), report
}

// acmesKey is derived once, since that is slow.
var acmesKey = sync.OnceValues(func() (map[string]string, error) {
	m, _ := prepared(map[string]any{"impersonate": "machines@acme-prod.iam.gserviceaccount.com"}, nil)
	values, err := m.Placeholder(acme, noRoot)
	if err != nil {
		return nil, err
	}
	var file map[string]string
	err = json.Unmarshal([]byte(values["SERVICE_ACCOUNT"]), &file)
	return file, err
})

// Platforms store the key, so a new version of keygen or of Go must not change it.
// The patterns are also no wider than what Gardener's validation accepts.
func TestThePlaceholderKeyNeverChanges(t *testing.T) {
	file, err := acmesKey()
	if err != nil {
		t.Fatal(err)
	}
	patterns := map[string]string{
		"type":           `service_account`,
		"project_id":     `acme-prod`,
		"client_email":   `credbroker-nio3e2ccoxx3y3jg@placeholder\.iam\.gserviceaccount\.com`,
		"private_key_id": `6372656462726f6b65722726bd39371203accc75`,
		"private_key":    `-----BEGIN PRIVATE KEY-----\n[^-]+-----END PRIVATE KEY-----\n`,
		"token_uri":      `https://oauth2\.googleapis\.com/token`,
	}
	for field, pattern := range patterns {
		if !regexp.MustCompile("^" + pattern + "$").MatchString(file[field]) {
			t.Errorf("%s is %q", field, file[field])
		}
	}
	if len(file) != len(patterns) || len(file["private_key_id"]) != 40 {
		t.Errorf("the key has %d fields, and the id %q", len(file), file["private_key_id"])
	}
	const want = "26d45bf3e6718aea065a5003d4af99081e520015a9a8b29d3351cf1b74888e5e"
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(file["private_key"]))); got != want {
		t.Errorf("the private key has the digest %s", got)
	}
}

func TestThePlaceholderIsInBase64IfTheRootIs(t *testing.T) {
	const plain = `{"type": "service_account", "private_key": "marker", "client_email": "` + admin + `", "project_id": "acme-prod"}`
	m, _ := prepared(nil, nil)
	// Every slot for callers is taken, which must not hold up an operator.
	for range cap(m.keys.searches) {
		m.keys.searches <- struct{}{}
	}
	for text, start := range map[string]string{plain: `{"`, base64.StdEncoding.EncodeToString([]byte(plain)): "eyJ"} {
		values, err := m.Placeholder(acme, rootOf(text))
		if got := values["SERVICE_ACCOUNT"]; err != nil || !strings.HasPrefix(got, start) {
			t.Errorf("for the root %.3s..., the placeholder is %.3s..., %v", text, got, err)
		}
	}
}

func TestThePlaceholdersProjectIsReal(t *testing.T) {
	m, _ := prepared(nil, nil)
	if _, err := m.placeholderProject(noRoot); !errors.Is(err, errNoRoot) {
		t.Errorf("with no root: %v", err)
	}
	for project, wantError := range map[string]bool{"acme-prod": false, "": true} {
		got, err := m.placeholderProject(rootOf(`{"type": "service_account", "private_key": "marker", "client_email": "` +
			admin + `", "project_id": "` + project + `"}`))
		if got != project || (err != nil) != wantError {
			t.Errorf("got %q, %v, want %q", got, err, project)
		}
	}
}

func TestEveryPartOfAJWTIsVerified(t *testing.T) {
	file, err := acmesKey()
	if err != nil {
		t.Fatal(err)
	}
	private, err := jwt.ParseRSAPrivateKeyFromPEM([]byte(file["private_key"]))
	if err != nil {
		t.Fatal(err)
	}
	type changes = map[string]any
	email, now := file["client_email"], time.Now()
	// sign makes the assertion of a login. A change to nil removes a claim, or the header's kid.
	sign := func(method jwt.SigningMethod, key any, changed changes) string {
		claims := jwt.MapClaims{
			"kid": file["private_key_id"], "iss": email, "aud": googlename.TokenURL, "scope": scopePrefix + "compute",
			"iat": now.Unix(), "exp": now.Add(time.Hour).Unix(),
		}
		maps.Copy(claims, changed)
		maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
		token := jwt.NewWithClaims(method, claims)
		if claims["kid"] != nil {
			token.Header["kid"] = claims["kid"]
		}
		text, err := token.SignedString(key)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	with := func(changed changes) string { return sign(jwt.SigningMethodRS256, private, changed) }
	good, other := with(nil), with(changes{"jti": "other"})
	m, _ := prepared(nil, nil)
	verify := func(p placeholder.Placeholder, token string) (logsIn, calls bool) {
		proof := provider.Proof{URL: instances, Header: http.Header{"Authorization": {"Bearer " + token}}}
		return m.VerifyLogin(p, "", secret.New(token)), m.VerifyRequest(p, proof)
	}

	if logsIn, calls := verify(globex, good); logsIn || calls || m.keys.public.EstimatedSize() > 0 {
		t.Error("a JWT of another placeholder was accepted, or cost a derivation")
	}
	for name, c := range map[string]struct {
		token         string
		logsIn, calls bool
	}{
		"an assertion":           {good, true, true},
		"no key id":              {with(changes{"kid": nil}), true, true},
		"self-signed, scopes":    {with(changes{"sub": email, "aud": ""}), false, true},
		"self-signed, audience":  {with(changes{"sub": email, "aud": "https://compute.googleapis.com/", "scope": nil}), false, true},
		"another API":            {token: with(changes{"sub": email, "aud": "https://compute.googleapis.co/"})},
		"no audience or scope":   {token: with(changes{"sub": email, "aud": nil, "scope": nil})},
		"no subject or audience": {token: with(changes{"aud": nil})},
		"a tenant's token_uri":   {token: with(changes{"aud": "https://tenant.test/token"})},
		"no scope":               {token: with(changes{"scope": nil})},
		"another key id":         {token: with(changes{"kid": keyIDOf(globex)})},
		"another issuer":         {token: with(changes{"iss": acme.Name() + "@acme.iam.gserviceaccount.com"})},
		"a user":                 {token: with(changes{"sub": "boss@acme.test"})},
		"an ID token":            {token: with(changes{"target_audience": "https://tenant.test"})},
		"expired":                {token: with(changes{"exp": now.Add(-10 * time.Minute).Unix()})},
		"no expiry":              {token: with(changes{"exp": nil})},
		"a long life":            {token: with(changes{"exp": now.Add(2 * time.Hour).Unix()})},
		"from the future":        {token: with(changes{"iat": now.Add(10 * time.Minute).Unix()})},
		"too long":               {token: with(changes{"jti": strings.Repeat("a", maxJWTSize)})},
		"another signature":      {token: good[:strings.LastIndex(good, ".")] + other[strings.LastIndex(other, "."):]},
		"RS512":                  {token: sign(jwt.SigningMethodRS512, private, nil)},
		"no algorithm":           {token: sign(jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil)},
		"the plain secret":       {token: acme.Secret().Reveal()},
	} {
		if logsIn, calls := verify(acme, c.token); logsIn != c.logsIn || calls != c.calls {
			t.Errorf("%s: logs in %v, calls %v", name, logsIn, calls)
		}
	}
}

func TestAPublicKeyIsDerivedOnce(t *testing.T) {
	keys := newPlaceholderKeys()
	var found [8]*rsa.PublicKey
	var group sync.WaitGroup
	for i := range found {
		group.Go(func() { found[i], _ = keys.publicKey(acme) })
	}
	group.Wait()
	last, err := keys.publicKey(acme)
	for _, key := range found {
		if err != nil || key != last {
			t.Fatal("the key was derived again, or not at all:", err)
		}
	}
}

func TestWhatIsSaidOfVMAccounts(t *testing.T) {
	type fields = map[string]any
	relayOnly := fields{"relayOnly": true}
	for _, c := range []struct {
		gcp, spec       fields
		want            string
		warning, advice bool
	}{
		{nil, nil, "also hands out tokens", true, true},
		{fields{"vmServiceAccounts": []string{}}, nil, "also hands out tokens", true, false},
		{fields{"vmServiceAccounts": []string{nodes}, "impersonate": nodes}, relayOnly, "of their own", true, false},
		{fields{"vmServiceAccounts": []string{"default"}}, relayOnly, "whole address", false, false},
	} {
		_, report := prepared(c.gcp, c.spec)
		all := report.All()
		if len(all) != 1 || !strings.Contains(all[0].Message, c.want) || all[0].Field != setting ||
			all[0].Warning != c.warning || all[0].Advice != c.advice {
			t.Errorf("%v: got %v", c.gcp, all)
		}
	}
	if _, report := prepared(fields{"vmServiceAccounts": []string{nodes}}, relayOnly); report.All() != nil {
		t.Error(report.All())
	}
}
