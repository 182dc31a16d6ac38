package gcp

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/credbroker/credbroker/broker/internal/provider/oauth"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

var noIdentity = fault.New(fault.SourceUnavailable,
	"the broker has no Google identity of its own; an operator can see why with 'credctl probe'")

// ambient returns a token of the identity that the operator gave the broker. A
// metadata server may speak for the node, so it is asked only if a variable names it.
func (m *minter) ambient(ctx context.Context, x *oauth.Exchange, scopes []string) (*auth.Token, error) {
	path, host := m.getenv("GOOGLE_APPLICATION_CREDENTIALS"), m.getenv("GCE_METADATA_HOST")
	if path == "" && host == "" {
		return nil, noIdentity.Because(
			"set GOOGLE_APPLICATION_CREDENTIALS, or on GKE with Workload Identity " +
				"GCE_METADATA_HOST=metadata.google.internal")
	} else if path == "" {
		return m.fromMetadata(ctx, host, scopes)
	}
	text, err := textfile.Read(path, textfile.KeyLimit)
	if err != nil {
		return nil, noIdentity.Because("GOOGLE_APPLICATION_CREDENTIALS: %v", err)
	}
	var file struct {
		Type          string
		TokenURL      string                `json:"token_url"`
		Impersonation string                `json:"service_account_impersonation_url"`
		Source        struct{ File string } `json:"credential_source"`
	}
	if json.Unmarshal(text, &file) != nil || file.Type != "external_account" {
		_, token, err := m.fromKey(ctx, x, text, scopes)
		return token, err
	} else if file.Source.File == "" {
		return nil, noIdentity.Because(
			"GOOGLE_APPLICATION_CREDENTIALS must take its token from a file, such as a projected service account token")
	}
	for _, written := range []string{cmp.Or(file.TokenURL, "https://sts.googleapis.com"), file.Impersonation} {
		if target, err := endpoint.ParseTarget(written); err == nil {
			x.Origins = append(x.Origins, target.Endpoint.Origin())
		}
	}
	var token *auth.Token
	source, err := credentials.NewCredentialsFromJSON(credentials.ExternalAccount, text,
		&credentials.DetectOptions{Scopes: scopes, Client: x.Client(), Logger: silent})
	if err == nil {
		token, err = source.Token(ctx)
	}
	if err != nil {
		return nil, x.Failed("check GOOGLE_APPLICATION_CREDENTIALS, its token's file and the workload identity pool")
	}
	return token, nil
}

func (m *minter) fromMetadata(ctx context.Context, host string, scopes []string) (*auth.Token, error) {
	const path = "/computeMetadata/v1/instance/service-accounts/default/token"
	query := "?scopes=" + url.QueryEscape(strings.Join(scopes, ","))
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+host+path+query, http.NoBody)
	if err != nil {
		return nil, noIdentity.Because("GCE_METADATA_HOST must be HOST or HOST:PORT")
	}
	req.Header.Set("Metadata-Flavor", "Google")
	var reply struct {
		Token string `json:"access_token"`
	}
	x := &oauth.Exchange{Cloud: "Google's metadata server", Via: m.node, Origins: []string{"http://" + host}}
	if !call(x, req, &reply) {
		return nil, x.Failed("check the pod's Workload Identity")
	}
	return &auth.Token{Value: reply.Token}, nil
}
