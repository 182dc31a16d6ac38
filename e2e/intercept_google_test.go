//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/auth/credentials"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakegce"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	googleLoginOrigin = "https://oauth2.googleapis.com"
	computeOrigin     = "https://compute.googleapis.com"
	globexNodes       = "nodes@globex-prod.iam.gserviceaccount.com"
)

// googleSpec returns the lines of a Credential that is only relayed.
func googleSpec(vmServiceAccounts string) string {
	return fmt.Sprintf("endpoints: [%s]\nrelayOnly: true\ngcp: {scopes: [%s], vmServiceAccounts: [%s]}",
		computeOrigin, computeScope, vmServiceAccounts)
}

// A googleClient uses a service account key with Google's libraries. Like machine-controller, it takes its project and
// its VMs' account from the key.
type googleClient struct {
	*interceptRig
	web            *http.Client
	key            []byte
	project, email string
}

func newGoogleClient(r *interceptRig, web *http.Client, key string) googleClient {
	r.t.Helper()
	found, err := google.CredentialsFromJSONWithType(r.t.Context(), []byte(key), google.ServiceAccount, computeScope)
	r.Must(err)
	config, err := google.JWTConfigFromJSON([]byte(key))
	r.Must(err)
	return googleClient{r, web, []byte(key), found.ProjectID, config.Email}
}

// tryLogIn logs in as machine-controller does.
func (c googleClient) tryLogIn() (*oauth2.Token, error) {
	ctx := context.WithValue(c.t.Context(), oauth2.HTTPClient, c.web)
	found, err := google.CredentialsFromJSONWithType(ctx, c.key, google.ServiceAccount, computeScope)
	c.Must(err)
	return found.TokenSource.Token()
}

func (c googleClient) logIn() string {
	c.t.Helper()
	token, err := c.tryLogIn()
	c.Must(err)
	if life := time.Until(token.Expiry); life < 55*time.Minute || life > time.Hour {
		c.t.Errorf("the token lasts %v", life)
	}
	return token.AccessToken
}

// everyToken gets a token in each way that the two libraries have.
func (c googleClient) everyToken() []string {
	c.t.Helper()
	source, err := google.JWTAccessTokenSourceFromJSON(c.key, computeOrigin+"/")
	c.Must(err)
	selfSigned, err := source.Token()
	c.Must(err)
	tokens := []string{c.logIn(), selfSigned.AccessToken}
	for _, selfSigns := range []bool{false, true} {
		found, err := credentials.NewCredentialsFromJSON(credentials.ServiceAccount, c.key,
			&credentials.DetectOptions{Scopes: []string{computeScope}, Client: c.web, UseSelfSignedJWT: selfSigns})
		c.Must(err)
		token, err := found.Token(c.t.Context())
		c.Must(err)
		tokens = append(tokens, token.Value)
	}
	return tokens
}

// call returns the status and the body of a call to the project's instances. Headers come as names and values.
func (c googleClient) call(token, method, rest, body string, headers ...string) string {
	c.t.Helper()
	url := computeOrigin + "/compute/v1/projects/" + c.project + "/zones/z/instances" + rest
	req, err := http.NewRequestWithContext(c.t.Context(), method, url, strings.NewReader(body))
	c.Must(err)
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := c.web.Do(req)
	c.Must(err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	c.Must(err)
	return resp.Status + " " + string(reply)
}

func (c googleClient) list(token string) string { return c.call(token, http.MethodGet, "", "") }

func (c googleClient) launch(name, account string) string {
	return c.call(c.logIn(), http.MethodPost, "?alt=json", fmt.Sprintf(`{"name": %q,
		"machineType": "zones/z/machineTypes/e2-small", "disks": [{"boot": true}], "networkInterfaces": [{}],
		"serviceAccounts": [{"email": %q, "scopes": [%q]}]}`, name, account, computeScope))
}

func TestInterceptGoogle(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		logins := &fakeoauth.Clouds{}
		compute := fakegce.New(logins)
		r.serveAt(logins, googleLoginOrigin)
		r.serveAt(compute, computeOrigin)
		r.setRoot("acme", map[string]string{"SERVICE_ACCOUNT": fakeoauth.ProjectKey("broker", "acme-prod")})
		r.setRoot("globex", map[string]string{"SERVICE_ACCOUNT": fakeoauth.ProjectKey("broker", "globex-prod")})
		r.Configure(r.credential("acme", googleSpec("")) + r.credential("globex", googleSpec(globexNodes)))
		r.startBroker()
		r.startAgent(interceptedPod)
		acme := newGoogleClient(r, r.podClient(), r.placeholder("acme")["SERVICE_ACCOUNT"])
		globex := newGoogleClient(r, acme.web, r.placeholder("globex")["SERVICE_ACCOUNT"])
		own := newGoogleClient(r, acme.web, fakeoauth.ProjectKey("own", "tenants-own"))

		// A VM gets no account, or the first that is listed. A tenant's own key is not limited.
		Contains(t, acme.launch("acme-1", acme.email), "200 OK")
		Contains(t, globex.launch("globex-1", globex.email), "200 OK")
		Contains(t, own.launch("own-1", own.email), "200 OK")
		for _, account := range []string{"default", "broker@acme-prod.iam.gserviceaccount.com", globex.email} {
			Contains(t, acme.launch("acme-2", account), "403 Forbidden", "PERMISSION_DENIED", "spec.gcp.vmServiceAccounts")
		}
		want := map[string]string{"acme-1": "", "globex-1": globexNodes, "own-1": own.email}
		if got := compute.Accounts(); !maps.Equal(got, want) {
			t.Errorf("the VMs have the accounts %v", got)
		}
		token := acme.logIn()
		Contains(t, acme.call(token, http.MethodPost, "", strings.Repeat(" ", 65<<10)), "400 Bad Request", "limit")
		Contains(t, acme.call(token, http.MethodGet, "", "", "X-HTTP-Method-Override", "POST"), "200 OK")
		if strings.Contains(strings.ToLower(r.received.String()), "method-override") {
			t.Error("a header that overrides the method has reached Google")
		}

		// Every kind of token opens its own tenant's project, and only by way of the agent.
		thief := newGoogleClient(r, r.directClient(), string(acme.key))
		for _, token := range acme.everyToken() {
			Contains(t, acme.list(token), "200 OK", "acme-1")
			Contains(t, globex.list(token), "403 Forbidden", "Required permission")
			Contains(t, thief.list(token), "401 Unauthorized")
			r.placeholderSecrets = append(r.placeholderSecrets, token)
		}
		for _, token := range own.everyToken() {
			Contains(t, own.list(token), "200 OK", "own-1")
		}
		_, err := thief.tryLogIn()
		Contains(t, fmt.Sprint(err), "invalid_grant")

		// A part of a placeholder is refused, and is not sent on.
		for email, want := range map[string]string{globex.email: "NOT_ALLOWED", own.email: "only a part"} {
			forger := newGoogleClient(r, acme.web, strings.Replace(string(acme.key), acme.email, email, 1))
			_, err = forger.tryLogIn()
			Contains(t, fmt.Sprint(err), "invalid_grant", "credbroker: ", want)
		}
		Contains(t, acme.list(token[:len(token)-8]+"AAAAAAAA"), "403 Forbidden", "NOT_ALLOWED")
		Contains(t, acme.call("", http.MethodGet, "?access_token="+token, ""), "403 Forbidden", "NOT_ALLOWED")

		// A login succeeds during a suspension and an outage, and its token works afterwards.
		r.credctl("suspend", "--credential", "acme")
		Contains(t, acme.call(acme.logIn(), http.MethodDelete, "/acme-1", ""), "403 Forbidden", "SUSPENDED", "keep any finalizer")
		Contains(t, globex.list(globex.logIn()), "200 OK")
		r.credctl("resume", "--credential", "acme")
		r.stopBroker()
		token = acme.logIn()
		Contains(t, acme.list(token), "503 Service Unavailable", "BROKER_UNAVAILABLE")
		Contains(t, own.list(own.logIn()), "200 OK")
		r.startBroker()
		r.eventually("the agent to reach the broker again", func() bool { return strings.Contains(acme.list(token), "200 OK") })
		Contains(t, acme.call(token, http.MethodDelete, "/acme-1", ""), "200 OK")
		Contains(t, acme.call(token, http.MethodDelete, "/acme-1", ""), "404 Not Found")
	})
}
