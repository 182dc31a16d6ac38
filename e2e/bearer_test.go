//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"cloud.google.com/go/auth/credentials"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/go-autorest/autorest/adal"
	"golang.org/x/oauth2/google"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	azureManager = "https://management.azure.com"
	computeScope = "https://www.googleapis.com/auth/compute"
)

// tokenClient gets a token with one of the clouds' own libraries. Each is used only
// if its variables lead to the agent, or it would look for a metadata service.
func tokenClient(ctx context.Context, args []string) error {
	library, what, env := args[0], args[1], os.Getenv
	var token string
	var azure azcore.TokenCredential
	var err error
	switch {
	case library == "managed-identity" && env("IDENTITY_ENDPOINT") != "" && env("IDENTITY_HEADER") != "":
		azure, err = azidentity.NewManagedIdentityCredential(nil)
	case library == "client-secret" && env("AZURE_AUTHORITY_HOST") != "":
		azure, err = azidentity.NewEnvironmentCredential(&azidentity.EnvironmentCredentialOptions{DisableInstanceDiscovery: true})
	case library == "autorest":
		token, err = asMachineControllerOnAzure(ctx, what)
	case library == "google" && env("GOOGLE_APPLICATION_CREDENTIALS") != "":
		token, err = asGoogleSDK(ctx, what)
	case library == "oauth2":
		token, err = asMachineControllerOnGoogle(ctx, what)
	default:
		err = errors.New("the library's variables are not set")
	}
	if azure != nil && err == nil {
		var got azcore.AccessToken
		got, err = azure.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{what + "/.default"}})
		token = got.Token
	}
	fmt.Println(token)
	return err
}

func asMachineControllerOnAzure(ctx context.Context, resource string) (string, error) {
	config, err := adal.NewOAuthConfig(os.Getenv("AZURE_AUTHORITY_HOST"), os.Getenv("AZURE_TENANT_ID"))
	if err != nil {
		return "", err
	}
	token, err := adal.NewServicePrincipalToken(*config, os.Getenv("AZURE_CLIENT_ID"), os.Getenv("AZURE_CLIENT_SECRET"), resource+"/")
	if err != nil {
		return "", err
	} else if err := token.EnsureFreshWithContext(ctx); err != nil || token.Token().IsExpired() {
		return "", fmt.Errorf("no fresh token: %w", err)
	}
	return token.OAuthToken(), nil
}

func asGoogleSDK(ctx context.Context, scope string) (string, error) {
	found, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{scope}})
	if err != nil {
		return "", err
	}
	token, err := found.Token(ctx)
	if err != nil {
		return "", err
	}
	return token.Value, nil
}

func asMachineControllerOnGoogle(ctx context.Context, scope string) (string, error) {
	key, _ := base64.StdEncoding.DecodeString(os.Getenv("GOOGLE_SERVICE_ACCOUNT")) // What is left is no key.
	config, err := google.JWTConfigFromJSON(key, scope)
	if err != nil {
		return "", err
	}
	token, err := config.TokenSource(ctx).Token()
	if err != nil {
		return "", err
	}
	return config.Email + " " + token.AccessToken, nil
}

func TestAzureAndGoogleBehindTheAgent(t *testing.T) {
	w, clouds := newWorld(t), &fakeoauth.Clouds{}
	w.env = append(w.env, w.serveHosts(clouds, "login.azure.test", "oauth.google.test", "iam.google.test")...)
	w.Mount("secrets/cluster-acme/azure", map[string]string{"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "clientSecret": fakeoauth.ClientSecret, "subscriptionID": "4444"})
	w.Mount("secrets/cluster-acme/google", map[string]string{"serviceAccount": fakeoauth.ServiceAccount("https://oauth.google.test/token")})
	document := func(name, rest string) string {
		return fmt.Sprintf("---\n{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: %s}, spec: {tenant: acme, from: {secretRef: {namespace: cluster-acme, name: %[1]s}},"+
			" callers: [{issuer: platform, subject: %q}], %s}}\n", name, Subject("acme"), rest)
	}
	w.Configure(document("azure", "endpoints: ["+azureManager+"], azure: {authorityHost: login.azure.test}") + document("google",
		"endpoints: [compute.googleapis.com, oauth.google.test], gcp: {scopes: ["+computeScope+"], impersonate: "+fakeoauth.Target+", iamEndpoint: iam.google.test}"))
	broker, _ := w.serve()
	w.env = append(w.env, w.as(Subject("acme")))
	under := func(preset, library, what string, variables ...string) []string {
		return append(append([]string{"credbroker-agent", "--preset", preset, "--", "env"}, variables...), os.Args[0], "token-client", library, what)
	}
	expect := func(command []string, who, what string) {
		t.Helper()
		out := w.run(command...)
		if got := clouds.Grant(regexp.MustCompile(`token-\w+`).FindString(out)); got.Who != who || got.What != what {
			t.Errorf("%q gave %s, which is for %+v", command, out, got)
		}
	}
	const mc, classic, anyScope = "machine-controller", "https://management.core.windows.net/", "https://www.googleapis.com/auth/cloud-platform"
	expect(under("sdk", "managed-identity", classic), fakeoauth.ClientID, azureManager)
	expect(under(mc, "client-secret", classic), fakeoauth.ClientID, azureManager)
	expect(under(mc, "autorest", azureManager), fakeoauth.ClientID, azureManager)
	expect(under(mc, "client-secret", azureManager, "AZURE_TENANT_ID="+fakeoauth.TenantID, "AZURE_CLIENT_ID="+fakeoauth.OwnClientID, "AZURE_CLIENT_SECRET="+fakeoauth.OwnClientSecret),
		fakeoauth.OwnClientID, azureManager)
	expect(under("sdk", "google", anyScope), fakeoauth.Target, computeScope)
	expect(under(mc, "oauth2", anyScope), fakeoauth.Target, computeScope)
	ownKey := func(tokenURI string) string {
		return "GOOGLE_SERVICE_ACCOUNT=" + base64.StdEncoding.EncodeToString([]byte(fakeoauth.ServiceAccount(tokenURI)))
	}
	expect(under(mc, "oauth2", anyScope, ownKey("https://oauth.google.test/token")), fakeoauth.Account, anyScope)
	Contains(t, w.run(under(mc, "oauth2", computeScope)...), fakeoauth.Target)

	Contains(t, w.fails(under("sdk", "managed-identity", "https://graph.microsoft.com")...), "ENDPOINT_NOT_PAIRED")
	Contains(t, w.fails(under(mc, "autorest", "https://vault.azure.net")...), "ENDPOINT_NOT_PAIRED")
	Contains(t, w.auditLog(), `"endpoint":"https://vault.azure.net"`)
	Contains(t, w.fails(under("sdk", "managed-identity", azureManager, "IDENTITY_HEADER=wrong")...), "WRONG_PLACEHOLDER")
	Contains(t, w.fails(under(mc, "client-secret", azureManager, "AZURE_CLIENT_SECRET=wrong")...), "WRONG_PLACEHOLDER")
	Contains(t, w.fails(under(mc, "autorest", azureManager, "AZURE_CLIENT_ID="+fakeoauth.OwnClientID)...), "WRONG_PLACEHOLDER")
	everything := w.run("AZURE_CLIENT_SECRET="+fakeoauth.ClientSecret, "credbroker-agent", "--preset", mc, "--", "env")
	if Contains(t, everything, "AZURE_SUBSCRIPTION_ID=4444"); strings.Contains(everything+broker.out.String()+w.auditLog(), "marker") {
		t.Error("the root is in the controller's environment, or in a log")
	}

	// A sidecar's key outlives a restart, and no other key is accepted.
	addr := w.freeAddr()
	for range 2 {
		sidecar := w.start("credbroker-agent", "--listen", addr, "--placeholder-file", "placeholder", "--google-key-file", "key.json")
		w.await(sidecar, "msg=serving")
		w.run("cp", "-n", "key.json", "first.json")
		expect([]string{"GOOGLE_APPLICATION_CREDENTIALS=first.json", os.Args[0], "token-client", "google", computeScope}, fakeoauth.Target, computeScope)
		Contains(t, w.fails(ownKey("http://"+addr+"/google/token"), os.Args[0], "token-client", "oauth2", computeScope), "WRONG_PLACEHOLDER")
		w.Must(sidecar.stop(syscall.SIGTERM))
	}

	Contains(t, w.run(w.as(Operator), "credctl", "revoke", "--tenant", "acme"), "NOT ended at Azure", "Google cannot end an access token early")
	w.Mount("secrets/cluster-acme/google", map[string]string{"serviceAccount": fakeoauth.ServiceAccount("https://tenant.test/token")})
	Contains(t, w.fails(w.as(Operator), "credctl", "probe", "google"), "token_uri is neither Google's own nor a paired endpoint")
}
