package broker_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/client"
	"github.com/credbroker/credbroker/client/azure"
	"github.com/credbroker/credbroker/client/gcp"
	"github.com/credbroker/credbroker/internal/config"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	manager, vault = "https://management.azure.com", "https://vault.azure.net"
	compute        = "https://compute.googleapis.com"
	computeScope   = "https://www.googleapis.com/auth/compute"
	googleTokenURL = "https://oauth2.googleapis.com/token"

	fromSecret, ambient = "secretRef: {namespace: cluster-acme, name: cloud}", "ambient: {}"
	onAzure             = "endpoints: [" + manager + ", " + vault + "], azure: {"
	onGoogle            = "endpoints: [" + compute + "], gcp: {scopes: [" + computeScope + "], "
	impersonating       = onGoogle + "impersonate: " + fakeoauth.Target
)

type bearerRig struct {
	*Rig
	clouds *fakeoauth.Clouds
	acme   *client.Client
}

func bearerDocument(r *Rig, from, rest string) string {
	return fmt.Sprintf("{apiVersion: credbroker.io/v1, kind: Credential, metadata: {name: acme}, spec: {from: {%s}, callers: [{issuer: platform, subject: %q}], caBundle: %q, %s}}}\n",
		from, Subject("acme"), r.CA.PEM, rest)
}

// withBearer has the clouds' real names, on the Rig's Network. The keys of the Secret come in pairs.
func withBearer(t *testing.T, from, rest string, keys []string, test func(*testing.T, bearerRig)) {
	t.Helper()
	bubble(t, func(t *testing.T, r *Rig) {
		clouds, files := &fakeoauth.Clouds{}, map[string]string{"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "subscriptionID": "4444"}
		for _, addr := range []string{"login.microsoftonline.com:443", "login.chinacloudapi.cn:443", "oauth2.googleapis.com:443", "sts.googleapis.com:443", "iamcredentials.googleapis.com:443", "metadata.test:80"} {
			r.Serve(addr, clouds)
		}
		for pair := range slices.Chunk(keys, 2) {
			files[pair[0]] = pair[1]
		}
		r.Mount("secrets/cluster-acme/cloud", files)
		r.Configure(bearerDocument(r, from, rest))
		test(t, bearerRig{r, clouds, r.Start().Client(Target, Subject("acme"))})
		if text := r.Audit.String() + r.Log.String(); strings.Contains(text, "marker") || strings.Contains(text, "token-") || strings.Contains(text, "eyJ") {
			t.Errorf("a secret is in:\n%s", text)
		}
	})
}

// grant returns what a token from Issue is good for, or the operator's account of why there is none.
func (r bearerRig) grant(endpoint string) string {
	c, err := r.acme.Issue(r.TB.Context(), "acme", endpoint)
	if err != nil {
		return fmt.Sprint(err, r.LastAudit().Detail)
	} else if c.Azure != nil {
		return fmt.Sprint(r.clouds.Grant(c.Azure.AccessToken.Reveal()))
	}
	return fmt.Sprint(r.clouds.Grant(c.GCP.AccessToken.Reveal()), " ", c.GCP.ProjectID)
}

func TestRootsOfAzureAndGoogle(t *testing.T) {
	key := fakeoauth.ServiceAccount(googleTokenURL)
	forManager, ownToken := "{"+fakeoauth.ClientID+" "+manager+" 1h15m0s}", "{"+fakeoauth.Account+" "+computeScope+" 1h0m0s} platform"
	for _, c := range []struct{ rest, key, value, endpoint, want string }{
		{onAzure, "clientSecret", fakeoauth.ClientSecret + "\r\n", manager + "/subscriptions/4444", forManager},
		{onAzure, "certificate", strings.ReplaceAll(fakeoauth.Certificate(), "\n", "\r\n"), manager, forManager},
		{onAzure, "AZURE_FEDERATED_TOKEN", fakeoauth.Federated, manager, forManager},
		{onAzure, "clientSecret", "wrong-marker", manager, "HTTP 400 invalid_client AADSTS7000215"},
		{onAzure, "certificate", "not a marker", manager, "must be PEM with its key"},
		{onAzure, "note", "none", manager, "exactly one of CLIENT_SECRET"},
		{onAzure, "clientSecret", fakeoauth.ClientSecret, "https://graph.microsoft.com", "ENDPOINT_NOT_PAIRED"},
		{"endpoints: [management.chinacloudapi.cn], azure: {cloud: AzureChinaCloud", "clientSecret", fakeoauth.ClientSecret, "management.chinacloudapi.cn", "chinacloudapi.cn 1h15m"},

		{onGoogle, "serviceaccount.json", "\ufeff" + key, compute, ownToken},
		{onGoogle, "serviceAccount", base64.StdEncoding.EncodeToString([]byte(key)) + "\n", compute, ownToken},
		{"ttl: 20m, " + impersonating, "serviceAccount", key, compute, "{" + fakeoauth.Target + " " + computeScope + " 20m0s} acme"},
		{"ttl: 2h, " + impersonating, "serviceAccount", key, compute, "INVALID_ARGUMENT; give the root"},
		{onGoogle + "projectID: a, impersonate: a@b.test", "serviceAccount", key, compute, "HTTP 403 PERMISSION_DENIED"},
		{onGoogle, "serviceAccount", fakeoauth.ServiceAccount("https://tenant.test/token"), compute, "token_uri is neither Google's own nor a paired endpoint"},
		{onGoogle, "serviceAccount", fakeoauth.ServiceAccount("https://oauth2.googleapis.com@tenant.test/token"), compute, "token_uri is neither"},
		{onGoogle, "serviceAccount", strings.Replace(key, "service_account", "external_account", 1), compute, "the type service_account"},
	} {
		withBearer(t, fromSecret, c.rest, []string{c.key, c.value}, func(t *testing.T, r bearerRig) {
			Contains(t, r.grant(c.endpoint), c.want)
			if dialled := strings.Join(r.Net.Dialled(), " "); strings.Contains(dialled, "tenant.test") || strings.Contains(c.rest, "China") && strings.Contains(dialled, "microsoftonline") {
				t.Errorf("dialled %s", dialled)
			}
		})
	}
}

func TestAmbientOnAzureAndGoogle(t *testing.T) {
	withBearer(t, ambient, onAzure+"tenantID: "+fakeoauth.TenantID, nil, func(t *testing.T, r bearerRig) {
		r.Setenv("AZURE_CLIENT_ID", fakeoauth.ClientID)
		Contains(t, r.grant(manager), "a node's is never used")
		r.Setenv("AZURE_FEDERATED_TOKEN_FILE", r.Write("federated", fakeoauth.Federated+"\n"))
		Contains(t, r.grant(manager), "1h15m")
	})
	federation := `{"type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
		"token_url": "https://sts.googleapis.com/v1/token", "credential_source": {"file": "FILE"}}`
	for _, file := range []string{"", federation, fakeoauth.ServiceAccount(googleTokenURL)} {
		withBearer(t, ambient, impersonating, nil, func(t *testing.T, r bearerRig) {
			if Contains(t, r.grant(compute), "no Google identity"); len(r.Net.Dialled()) != 1 {
				t.Errorf("dialled %q", r.Net.Dialled())
			}
			if file == "" {
				r.Setenv("GCE_METADATA_HOST", "metadata.test")
			} else {
				r.Setenv("GOOGLE_APPLICATION_CREDENTIALS", r.Write("google.json", strings.Replace(file, "FILE", r.Write("federated", fakeoauth.Federated), 1)))
			}
			time.Sleep(10 * time.Second)
			Contains(t, r.grant(compute), fakeoauth.Target)
		})
	}
}

func TestAzureSecretGoesOnlyToItsAuthority(t *testing.T) {
	withBearer(t, fromSecret, onAzure+"authorityHost: login.test", []string{"clientSecret", fakeoauth.ClientSecret}, func(t *testing.T, r bearerRig) {
		r.Serve("login.test:443", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = fmt.Fprintf(w, `{"issuer": "https://login.test/%s/v2.0", "token_endpoint": "https://tenant.test/token", "authorization_endpoint": "https://login.test/a"}`, fakeoauth.TenantID)
		}))
		if Contains(t, r.grant(manager), "UPSTREAM_REFUSED"); slices.Contains(r.Net.Dialled(), "tenant.test:443") {
			t.Error("the secret went elsewhere")
		}
	})
}

func TestAzureTokensAreCachedByResourceAndRevoked(t *testing.T) {
	withBearer(t, fromSecret, onAzure, []string{"clientSecret", fakeoauth.ClientSecret}, func(t *testing.T, r bearerRig) {
		token := func(scope string) string {
			got, err := azure.NewCredential(r.acme, "acme").GetToken(t.Context(), policy.TokenRequestOptions{Scopes: []string{scope}})
			r.Must(err)
			return got.Token
		}
		first, other := token("https://management.core.windows.net//.default"), token(vault+"/.default")
		if r.clouds.Grant(first).What != manager || r.clouds.Grant(other).What != vault || token(manager+"/.default") != first {
			t.Error(r.clouds.Grant(first), r.clouds.Grant(other))
		}
		for subscription, want := range map[string]error{"4444": nil, "5555": client.ErrDenied} {
			if _, err := r.acme.ResolveProviderSpec(t.Context(), []byte(specOf("azure", `"subscriptionID": "`+subscription+`"`)), nil); !errors.Is(err, want) {
				t.Errorf("subscription %s: %v", subscription, err)
			}
		}
		reply, err := r.As(Operator).Revoke(t.Context(), &pb.RevokeRequest{Selector: &pb.Selector{Tenant: "acme"}})
		r.Must(err)
		role := reply.GetRevocation().GetRoles()[0]
		if role.GetLeaseCount() != 2 || role.GetState() != pb.RoleOutcome_STATE_CANNOT_DENY || time.Until(role.GetValidUntil().AsTime()) != 75*time.Minute ||
			!strings.Contains(role.GetDetail(), "cannot end") || token(manager+"/.default") == first {
			t.Error(role)
		}
	})
}

func TestGoogleTokenSource(t *testing.T) {
	withBearer(t, fromSecret, onGoogle, []string{"key.json", fakeoauth.ServiceAccount(googleTokenURL)}, func(t *testing.T, r bearerRig) {
		token, err := gcp.NewCredentials(r.acme, "acme", compute+"/compute/v1").Token(t.Context())
		if err != nil || r.clouds.Grant(token.Value).What != computeScope || time.Until(token.Expiry) > 22*time.Minute {
			t.Error(token, err)
		}
		if _, err := gcp.NewCredentials(r.acme, "acme", "https://tenant.test").Token(t.Context()); !errors.Is(err, client.ErrDenied) {
			t.Error(err)
		}
	})
}

func TestBadDocumentsOfAzureAndGoogle(t *testing.T) {
	r := New(t)
	for want, parts := range map[string][2]string{
		"a token is for a whole resource":        {fromSecret, "endpoints: [" + manager + "/subscriptions/1], azure: {"},
		"which stands for both":                  {fromSecret, "endpoints: [management.core.windows.net], azure: {"},
		"spec.azure.cloud to AzurePublicCloud":   {fromSecret, onAzure + "cloud: AzureChinaCloud"},
		"spec.azure.tenantID: must be a GUID":    {fromSecret, onAzure + "tenantID: //tenant.test"},
		"impersonate: is required with ambient":  {ambient, onGoogle},
		"spec.gcp.scopes: must each be a URL":    {fromSecret, "endpoints: [" + compute + "], gcp: {scopes: [compute]"},
		"impersonate: must be a service account": {fromSecret, onGoogle + "impersonate: a/../b@c"},
		"needs exactly one of aws":               {fromSecret, "azure: {}, " + onGoogle},
	} {
		var report config.Report
		r.Configure(bearerDocument(r, parts[0], parts[1]))
		broker.Check(r.Path("config"), "MACHINE_", &report)
		Contains(t, fmt.Sprint(report.Err()), want)
	}
}
