//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azurecloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/go-autorest/autorest/adal"

	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	stackManager  = "https://management.local.stack.test"
	stackADFS     = "https://adfs.local.stack.test"
	stackEntra    = "https://login.entra.test"
	stackAudience = "https://management.adfs.stack.test/0a1b2c3d-0000-4000-8000-00000000000a"
)

func stackCredential(authority string) string {
	return fmt.Sprintf("endpoints: [%s]\nazure: {cloud: AzureStackCloud, authorityHost: %q, audience: %q}",
		stackManager, authority, stackAudience)
}

// serveStack has a Resource Manager that takes only tokens for its audience, and answers with their client.
func serveStack(r *interceptRig) *fakeoauth.Clouds {
	clouds, adfs := &fakeoauth.Clouds{}, http.NewServeMux()
	adfs.Handle("/adfs/", clouds)
	r.serveAt(adfs, stackADFS)
	r.serveAt(clouds, stackEntra)
	r.serveAt(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		grant := clouds.Grant(strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "))
		if grant.What != stackAudience {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("X-Client", grant.Who)
	}), stackManager)
	return clouds
}

func TestAzureStack(t *testing.T) {
	intercepted(t, func(r *interceptRig) {
		clouds := serveStack(r)
		r.setRoot("acme", azureRoot(fakeoauth.ClientID, fakeoauth.ClientSecret, "4444"))
		r.setRoot("globex", azureRoot(fakeoauth.SecondClientID, fakeoauth.SecondClientSecret, "5555"))
		r.Configure(r.credential("acme", stackCredential(stackADFS+"/adfs")) + r.credential("globex", stackCredential(stackEntra)))
		r.startBroker()
		r.startAgent(interceptedPod)

		acme, globex := r.placeholder("acme"), r.placeholder("globex")
		r.callStack(acme, stackADFS, "adfs", fakeoauth.ClientID)
		r.callStack(acme, stackADFS+"/adfs/", "adfs", fakeoauth.ClientID)
		r.callStack(globex, stackEntra, fakeoauth.TenantID, fakeoauth.SecondClientID)

		for _, c := range [][2]string{
			{"sdk", "managed-identity"}, {"machine-controller", "client-secret"}, {"machine-controller", "autorest"},
		} {
			out := r.run(r.as(interceptedPod), "credbroker-agent", "--credential", "acme", "--preset", c[0], "--",
				os.Args[0], "token-client", c[1], stackAudience)
			if got := clouds.Grant(regexp.MustCompile(`token-\w+`).FindString(out)); got.What != stackAudience {
				t.Errorf("%s was handed %s, which is for %+v", c[1], out, got)
			}
		}
		Contains(t, r.auditLog(), stackManager+"/subscriptions")
	})
}

// callStack logs in with a placeholder by azidentity and by adal, and calls Resource Manager with each token.
func (r *interceptRig) callStack(fields map[string]string, authority, tenant, wantClient string) {
	r.t.Helper()
	web, ctx := r.podClient(), r.t.Context()
	options := azcore.ClientOptions{Transport: web, Cloud: azurecloud.Configuration{ActiveDirectoryAuthorityHost: authority}}
	credential, err := azidentity.NewClientSecretCredential(tenant, fields["CLIENT_ID"], fields["CLIENT_SECRET"],
		&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	r.Must(err)
	current, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{stackAudience + "/.default"}})
	r.Must(err)

	config, err := adal.NewOAuthConfig(authority, tenant)
	r.Must(err)
	older, err := adal.NewServicePrincipalToken(*config, fields["CLIENT_ID"], fields["CLIENT_SECRET"], stackAudience)
	r.Must(err)
	older.SetSender(web)
	r.Must(older.EnsureFreshWithContext(ctx))

	for _, token := range []string{current.Token, older.OAuthToken()} {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, stackManager+"/subscriptions?api-version=2016-06-01", nil)
		r.Must(err)
		req.Header.Set("Authorization", "Bearer "+token)
		reply, err := web.Do(req)
		r.Must(err)
		r.Must(reply.Body.Close())
		if reply.StatusCode != http.StatusOK || reply.Header.Get("X-Client") != wantClient {
			r.t.Errorf("after a login at %s: got %s as %q", authority, reply.Status, reply.Header.Get("X-Client"))
		}
	}
}
