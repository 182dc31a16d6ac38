package gcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"cloud.google.com/go/auth"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/oauth"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/googlename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/secret"
)

var (
	serviceAccount = root.Field{Name: "SERVICE_ACCOUNT"}
	googlesOwn     = []string{
		googlename.TokenURL, "https://accounts.google.com/o/oauth2/token",
		"https://www.googleapis.com/oauth2/v4/token",
	}
	// The libraries would log assertions and tokens if GOOGLE_SDK_GO_LOGGING_LEVEL were set.
	silent = slog.New(slog.DiscardHandler)
)

type minter struct {
	*cloud
	provider.HeaderAuth
	doc       *config.Credential
	client    func() *http.Client
	transport func() http.RoundTripper
	iam       endpoint.URL
}

type key struct {
	Type       string `json:"type"`
	ProjectID  string `json:"project_id"`
	Email      string `json:"client_email"`
	ID         string `json:"private_key_id"`
	PrivateKey string `json:"private_key"`
	TokenURI   string `json:"token_uri"`
	Universe   string `json:"universe_domain"`
}

var fields = root.Declared("gcp", serviceAccount)

func (*minter) Fields() []root.Field { return fields }

func (m *minter) Check(r root.Root) (err error) {
	if m.doc.Spec.From.Ambient == nil {
		_, _, err = m.parse(r.Decoded(serviceAccount))
	}
	return err
}

// parse takes only a key. Google's other kinds of credential can name files, commands and URLs.
func (m *minter) parse(text []byte) (k key, tokenURL endpoint.URL, err error) {
	if json.Unmarshal(text, &k) != nil || k.Type != "service_account" || k.PrivateKey == "" ||
		!emailForm.MatchString(k.Email) {
		return key{}, tokenURL, errors.New(
			"SERVICE_ACCOUNT must be the JSON of a key with the type service_account, or that in base64")
	}
	isElsewhere := k.Universe != "" && k.Universe != "googleapis.com"
	if isElsewhere && (k.TokenURI == "" || slices.Contains(googlesOwn, k.TokenURI)) {
		return key{}, tokenURL, errors.New(
			"the key's universe_domain is not googleapis.com, so it needs a token_uri of its own; " +
				"add that, and pair it")
	}
	tokenURL, err = endpoint.Parse(cmp.Or(k.TokenURI, googlename.TokenURL))
	if err != nil || !slices.Contains(googlesOwn, tokenURL.String()) &&
		!slices.ContainsFunc(m.doc.Endpoints, func(url endpoint.URL) bool { return url.Covers(tokenURL) }) {
		return key{}, tokenURL, fmt.Errorf(
			"the key's token_uri is neither Google's own nor a paired endpoint; use %s, or pair it",
			googlename.TokenURL)
	}
	return k, tokenURL, nil
}

func (m *minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	spec, x := m.doc.Spec.GCP, &oauth.Exchange{Cloud: "Google", Via: m.client()}
	scopes := spec.Scopes
	if spec.Impersonate != "" { // That token never leaves the broker.
		scopes = []string{scopePrefix + "cloud-platform"}
	}
	var k key
	var token *auth.Token
	var err error
	if m.doc.Spec.From.Ambient != nil {
		token, err = m.ambient(ctx, x, scopes)
	} else {
		k, token, err = m.fromKey(ctx, x, r.Decoded(serviceAccount), scopes)
	}
	if err == nil && spec.Impersonate != "" {
		k.Email = spec.Impersonate
		token, err = m.impersonate(ctx, x, token)
	}
	if err != nil {
		return nil, err
	} else if err := x.Check(token.Value, token.Expiry); err != nil {
		return nil, err
	}
	project := cmp.Or(m.statedProject(), k.ProjectID)
	description, _ := json.Marshal(map[string]string{"projectID": project}) // Strings always encode.
	return &provider.Session{
		Name: k.Email, Expires: token.Expiry, Description: description,
		GCP: &provider.GCP{
			Token: secret.New(token.Value), ServiceAccount: k.Email,
			ProjectID: project,
		},
		Header: &provider.Header{
			Name: "Authorization", Value: secret.New("Bearer " + token.Value),
			Secrets: []secret.Value{secret.New(token.Value)},
		},
	}, nil
}

// statedProject returns the project that the document names. It is empty if only the root does.
func (m *minter) statedProject() string {
	return cmp.Or(m.doc.Spec.GCP.ProjectID, googlename.ProjectOf(m.doc.Spec.GCP.Impersonate))
}

func (m *minter) fromKey(
	ctx context.Context, x *oauth.Exchange, text []byte, scopes []string,
) (key, *auth.Token, error) {
	k, tokenURL, err := m.parse(text)
	if err != nil {
		return k, nil, x.Refused("%v", err)
	}
	x.Origins = []string{tokenURL.Origin()}
	var token *auth.Token
	source, err := auth.New2LOTokenProvider(&auth.Options2LO{
		Email: k.Email, PrivateKey: []byte(k.PrivateKey), PrivateKeyID: k.ID, TokenURL: tokenURL.String(),
		Scopes: scopes, Client: x.Client(), Logger: silent,
	})
	if err == nil {
		token, err = source.Token(ctx)
	}
	if err != nil {
		return k, nil, x.Failed("check that the key is whole and enabled, the scopes, and the broker's clock")
	}
	return k, token, nil
}

// impersonate makes its one call itself, since the library's package for it cannot be given an endpoint.
func (m *minter) impersonate(ctx context.Context, x *oauth.Exchange, own *auth.Token) (*auth.Token, error) {
	spec := m.doc.Spec.GCP
	// Strings always marshal.
	body, _ := json.Marshal(map[string]any{"scope": spec.Scopes, "lifetime": fmt.Sprintf("%.0fs", m.doc.TTL.Seconds())})
	req, err := http.NewRequestWithContext(ctx, http.MethodPost,
		m.iam.String()+"/v1/projects/-/serviceAccounts/"+spec.Impersonate+":generateAccessToken", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+own.Value)
	req.Header.Set("Content-Type", "application/json")
	var reply struct {
		AccessToken string
		ExpireTime  time.Time
	}
	x.Via, x.Origins = m.client(), []string{m.iam.Origin()}
	if !call(x, req, &reply) {
		return nil, x.Failed(
			"give the root roles/iam.serviceAccountTokenCreator on " + spec.Impersonate +
				"; a ttl over 1h needs an organisation policy")
	}
	return &auth.Token{Value: reply.AccessToken, Expiry: reply.ExpireTime}, nil
}

// call reports whether it succeeded. If not, the Exchange knows why.
func call(x *oauth.Exchange, req *http.Request, into any) bool {
	reply, err := x.RoundTrip(req)
	if err != nil {
		return false
	}
	defer reply.Body.Close()
	return reply.StatusCode == http.StatusOK && json.NewDecoder(reply.Body).Decode(into) == nil
}
