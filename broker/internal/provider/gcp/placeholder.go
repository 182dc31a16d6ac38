package gcp

import (
	"crypto/subtle"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
	"github.com/credbroker/credbroker/internal/secret"
)

const (
	// maxJWTLife is Google's own limit.
	maxJWTLife = time.Hour
	// clockLeeway is how far a client's clock may be from the broker's.
	clockLeeway = 5 * time.Minute
	maxJWTSize  = 8 << 10
)

var (
	_ provider.PlaceholderOwner = (*minter)(nil)
	_ provider.LoginOwner       = (*minter)(nil)

	loginURL, _ = endpoint.Parse(googlename.TokenURL) // It is a valid URL.

	errWrongClaims = errors.New("the JWT is not the placeholder's, or is for something else")
)

// emailOf names no project, so that it stays the same when the root changes.
func emailOf(p placeholder.Placeholder) string {
	return p.Name() + "@placeholder.iam.gserviceaccount.com"
}

// keyIDOf returns 40 hexadecimal digits, as Gardener demands.
func keyIDOf(p placeholder.Placeholder) string {
	return googlename.PlaceholderKeyIDPrefix + hex.EncodeToString(p.Derive("gcp key id", 10))
}

// Placeholder returns a service account key that Google has never seen. Only its project is real.
func (m *minter) Placeholder(p placeholder.Placeholder, readRoot func() (root.Root, error)) (map[string]string, error) {
	readRoot = sync.OnceValues(readRoot)
	project, err := m.placeholderProject(readRoot)
	if err != nil {
		return nil, err
	}
	private, err := m.keys.privateKey(p)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(map[string]string{
		"type":           "service_account",
		"project_id":     project,
		"client_email":   emailOf(p),
		"token_uri":      googlename.TokenURL,
		"private_key_id": keyIDOf(p),
		"private_key":    string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})),
	})
	if isInBase64(readRoot) {
		text = base64.StdEncoding.AppendEncode(nil, text)
	}
	return map[string]string{serviceAccount.Name: string(text)}, err
}

// isInBase64 reports whether the root is written as Kubermatic demands. One that cannot be read counts as plain JSON.
func isInBase64(readRoot func() (root.Root, error)) bool {
	r, err := readRoot()
	return err == nil && string(r.Decoded(serviceAccount)) != r.Get(serviceAccount).Reveal()
}

// placeholderProject needs the root only if the document does not name the project.
func (m *minter) placeholderProject(readRoot func() (root.Root, error)) (string, error) {
	if project := m.statedProject(); project != "" {
		return project, nil
	}
	r, err := readRoot()
	if err != nil {
		return "", err
	}
	k, _, err := m.parse(r.Decoded(serviceAccount))
	if err != nil || k.ProjectID == "" || !projectForm.MatchString(k.ProjectID) {
		return "", fault.New(fault.SourceUnavailable,
			"the root is not a service account key with a project_id; mend it, or set spec.gcp.projectID")
	}
	return k.ProjectID, nil
}

func (*minter) LoginURL() endpoint.URL { return loginURL }

// VerifyLogin takes the assertion of a JWT bearer grant as the proof. That names the account itself.
func (m *minter) VerifyLogin(p placeholder.Placeholder, _ string, assertion secret.Value) bool {
	return m.verify(p, assertion.Reveal(), claims.isAssertion)
}

// VerifyRequest wants a bearer token that the placeholder's key has signed. That is either a client's self-signed
// JWT, or the assertion of its login, which the agent returned as the access token.
func (m *minter) VerifyRequest(p placeholder.Placeholder, proof provider.Proof) bool {
	token, ok := provider.BearerToken(proof.Header)
	return ok && m.verify(p, token, func(c claims) bool { return c.isAssertion() || c.isSelfSignedFor(proof.URL) })
}

// verify checks a JWT of the placeholder's. fits says whether it was made for this use.
func (m *minter) verify(p placeholder.Placeholder, text string, fits func(claims) bool) bool {
	if len(text) > maxJWTSize {
		return false
	}
	var c claims
	// The key comes last, since it may have to be derived.
	findKey := func(token *jwt.Token) (any, error) {
		if c.Issuer != emailOf(p) || !hasKeyIDOrNone(token, keyIDOf(p)) || !c.isForOwnAccess() || !fits(c) {
			return nil, errWrongClaims
		}
		return m.keys.publicKey(p)
	}
	_, err := jwt.ParseWithClaims(text, &c, findKey,
		jwt.WithValidMethods([]string{"RS256"}), jwt.WithExpirationRequired(), jwt.WithIssuedAt(),
		jwt.WithLeeway(clockLeeway))
	return err == nil && time.Until(c.ExpiresAt.Time) <= maxJWTLife+clockLeeway
}

// hasKeyIDOrNone allows for the libraries that send no key id, as Google does.
func hasKeyIDOrNone(token *jwt.Token, want string) bool {
	got, isSet := token.Header["kid"]
	text, _ := got.(string)
	return !isSet || subtle.ConstantTimeCompare([]byte(text), []byte(want)) == 1
}

type claims struct {
	jwt.RegisteredClaims
	// Scope must be there, but grants nothing: a relayed call has the Credential's scopes.
	Scope          string `json:"scope"`
	TargetAudience string `json:"target_audience"`
}

// isForOwnAccess is false for a JWT that asks for an ID token, or to act as a user.
func (c claims) isForOwnAccess() bool {
	return c.TargetAudience == "" && (c.Subject == "" || c.Subject == c.Issuer)
}

// audience joins a list, which then matches nothing.
func (c claims) audience() string { return strings.Join(c.Audience, " ") }

func (c claims) isAssertion() bool { return c.Scope != "" && slices.Contains(googlesOwn, c.audience()) }

// isSelfSignedFor wants either scopes, or an audience at the API's origin.
func (c claims) isSelfSignedFor(url string) bool {
	if c.Subject != c.Issuer {
		return false
	}
	if c.audience() == "" {
		return c.Scope != ""
	}
	audience, err := endpoint.Parse(c.audience())
	return err == nil && strings.HasPrefix(url, audience.Origin()+"/")
}
