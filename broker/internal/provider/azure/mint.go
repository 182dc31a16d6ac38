package azure

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/credbroker/credbroker/authz"
	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/broker/internal/provider/oauth"
	"github.com/credbroker/credbroker/broker/internal/root"
	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/secret"
	"github.com/credbroker/credbroker/internal/text/textfile"
)

func field(name string, guessableBelow int) root.Field {
	return root.Field{Name: name, Optional: true, GuessableBelow: guessableBelow}
}

var (
	tenantID       = field("TENANT_ID", 0).AsScope()
	clientID       = field("CLIENT_ID", 0)
	subscriptionID = field("SUBSCRIPTION_ID", 0).AsScope()
	clientSecret   = field("CLIENT_SECRET", 32)
	federatedToken = field("FEDERATED_TOKEN", 0)
	password       = field("CLIENT_CERTIFICATE_PASSWORD", root.Always)
	certificate    = field("CLIENT_CERTIFICATE", 0)
)

type minter struct {
	provider.HeaderAuth
	doc       *config.Credential
	client    func() *http.Client
	transport func() http.RoundTripper
	getenv    func(string) string
}

var fields = root.Declared("azure", tenantID, clientID, subscriptionID, clientSecret, federatedToken, certificate,
	password)

func (*minter) Fields() []root.Field { return fields }

// PerEndpoint says that each resource has a token of its own.
func (*minter) PerEndpoint() {}

// identity takes each id from the document, or else from the root.
func (m *minter) identity(r root.Root) provider.Azure {
	spec := m.doc.Spec.Azure
	or := func(stated string, f root.Field) string {
		if m.doc.Spec.From.Ambient != nil {
			return cmp.Or(stated, strings.TrimSpace(m.getenv("AZURE_"+f.Name)))
		}
		return cmp.Or(stated, r.Get(f).Reveal())
	}
	id := provider.Azure{
		TenantID: or(spec.TenantID, tenantID), ClientID: or(spec.ClientID, clientID),
		SubscriptionID: or(spec.SubscriptionID, subscriptionID),
	}
	if isADFS(spec.Authority()) {
		id.TenantID = cmp.Or(id.TenantID, azurename.ADFS)
	}
	return id
}

func (m *minter) Check(r root.Root) error {
	proofs := 0
	for _, f := range []root.Field{clientSecret, federatedToken, certificate} {
		if !r.Get(f).Empty() {
			proofs++
		}
	}
	switch id := m.identity(r); {
	case !idForm.MatchString(id.TenantID) || !idForm.MatchString(id.ClientID) ||
		!idForm.MatchString(cmp.Or(id.SubscriptionID, "none")):
		return errors.New("TENANT_ID and CLIENT_ID are missing, or an id is no GUID; set them there, or in spec.azure")
	case m.doc.Spec.From.Ambient != nil && m.getenv("AZURE_FEDERATED_TOKEN_FILE") == "":
		return errors.New(
			"AZURE_FEDERATED_TOKEN_FILE is not set; " +
				"give the broker's pod a workload identity, since a node's is never used")
	case m.doc.Spec.From.Ambient == nil && proofs != 1:
		return errors.New("it needs exactly one of CLIENT_SECRET, CLIENT_CERTIFICATE and FEDERATED_TOKEN")
	case !r.Get(certificate).Empty():
		_, _, err := readCertificate(r)
		return err
	}
	return nil
}

func (m *minter) Mint(ctx context.Context, grant authz.Grant, r root.Root) (*provider.Session, error) {
	if err := provider.CheckGrant(grant, m.doc); err != nil {
		return nil, err
	}
	assertion := r.Get(federatedToken)
	if m.doc.Spec.From.Ambient != nil {
		var err error
		assertion, err = textfile.ReadKey(m.getenv("AZURE_FEDERATED_TOKEN_FILE"))
		if err != nil {
			return nil, fault.New(fault.SourceUnavailable,
				"the broker's own Azure identity cannot be read").Because("AZURE_FEDERATED_TOKEN_FILE: %v", err)
		}
	}
	authority, id := m.doc.Spec.Azure.Authority().Origin(), m.identity(r)
	x := &oauth.Exchange{Cloud: "Entra ID", Via: m.client(), Origins: []string{authority}}
	login := id
	if isADFS(m.doc.Spec.Azure.Authority()) || strings.EqualFold(id.TenantID, azurename.ADFS) {
		x.Cloud, login.TenantID = "AD FS", azurename.ADFS // It has no tenants, whichever one the root names.
	}
	// A new credential has nothing cached, so a mint after a revoke gives another token.
	credential, err := newCredential(login, r, assertion, azcore.ClientOptions{
		Cloud: azcloud.Configuration{ActiveDirectoryAuthorityHost: authority + "/"}, Transport: x.Client(),
		Retry: policy.RetryOptions{MaxRetries: -1},
	})
	if err != nil {
		return nil, x.Failed("a certificate must be that of its key")
	}
	token, err := credential.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{m.scope(grant.Endpoint())}})
	if err != nil {
		return nil, x.Failed("check the tenant, the client, the resource, and that the secret has not expired")
	} else if err := x.Check(token.Token, token.ExpiresOn); err != nil {
		return nil, err
	}
	id.Token = secret.New(token.Token)
	description, err := json.Marshal(map[string]string{"subscriptionID": id.SubscriptionID})
	return &provider.Session{
		KeyID: tokenID(token.Token), Name: id.ClientID, Expires: token.ExpiresOn, Azure: &id,
		Description: description,
		Header: &provider.Header{
			Name: "Authorization", Value: secret.New("Bearer " + token.Token),
			// A VM from before the root moved to the broker may have the root in its user data.
			Secrets: []secret.Value{id.Token, r.Get(clientSecret)},
		},
	}, err
}

func newCredential(
	id provider.Azure, r root.Root, assertion secret.Value, options azcore.ClientOptions,
) (azcore.TokenCredential, error) {
	switch {
	case !assertion.Empty():
		return azidentity.NewClientAssertionCredential(id.TenantID, id.ClientID,
			func(context.Context) (string, error) { return assertion.Reveal(), nil },
			&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	case !r.Get(clientSecret).Empty():
		return azidentity.NewClientSecretCredential(id.TenantID, id.ClientID, r.Get(clientSecret).Reveal(),
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	}
	chain, key, err := readCertificate(r)
	if err != nil {
		return nil, err
	}
	return azidentity.NewClientCertificateCredential(id.TenantID, id.ClientID, chain, key,
		&azidentity.ClientCertificateCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
}

// tokenID returns what Azure's logs call the unique token identifier, if the token can be read.
func tokenID(token string) string {
	var claims struct{ UTI string }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		text, _ := base64.RawURLEncoding.DecodeString(parts[1]) // What cannot be read has no id.
		_ = json.Unmarshal(text, &claims)
	}
	return claims.UTI[:min(len(claims.UTI), 64)]
}
