package authz

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

// discovery fetches a jwt Issuer's keys over HTTP.
type discovery struct {
	spec   config.JWTIssuer
	client *http.Client
	parse  func([]byte) ([]publicKey, error)
}

func (r discovery) fetch(ctx context.Context) ([]publicKey, error) {
	defer r.client.CloseIdleConnections()
	url, err := r.keySetURL(ctx)
	if err != nil {
		return nil, err
	}
	body, err := r.download(ctx, url)
	if err != nil {
		return nil, err
	}
	keys, err := r.parse(body)
	if err != nil {
		return nil, fmt.Errorf("%s %w", url, err)
	}
	return keys, nil
}

// keySetURL takes a discovered URL only on the issuer's own origin, since the
// broker dials nothing that the operator did not write.
func (r discovery) keySetURL(ctx context.Context) (string, error) {
	if r.spec.JWKSURL != "" {
		url, err := endpoint.Parse(r.spec.JWKSURL)
		return withLastSlash(url, r.spec.JWKSURL), err
	}
	issuer, err := endpoint.Parse(r.spec.Issuer)
	if err != nil {
		return "", err
	}
	body, err := r.download(ctx, issuer.String()+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var discovered struct {
		Issuer  string `json:"issuer"`
		JWKSURI string `json:"jwks_uri"`
	}
	if json.Unmarshal(body, &discovered) != nil || discovered.Issuer != r.spec.Issuer {
		return "", errors.New("the discovery document is not JSON, or names another issuer")
	}
	url, err := endpoint.Parse(discovered.JWKSURI)
	if err != nil {
		return "", fmt.Errorf("the discovered jwks_uri %w", err)
	}
	if url.Origin() != issuer.Origin() {
		return "", fmt.Errorf(
			"the discovered jwks_uri, %s, is on another host; if you trust it, set it as spec.jwt.jwksURL", url)
	}
	return withLastSlash(url, discovered.JWKSURI), nil
}

// withLastSlash puts back a slash that normalising dropped: servers redirect without it.
func withLastSlash(url endpoint.URL, written string) string {
	if strings.HasSuffix(written, "/") {
		return url.String() + "/"
	}
	return url.String()
}

func (r discovery) download(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	if r.spec.TokenFile != "" {
		token, err := textfile.ReadKey(r.spec.TokenFile)
		if err != nil {
			return nil, err
		}
		req.Header.Set("Authorization", "Bearer "+token.Reveal())
	}
	resp, err := r.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with HTTP %d; if it needs a login, set spec.jwt.tokenFile", url,
			resp.StatusCode)
	}
	return io.ReadAll(resp.Body)
}
