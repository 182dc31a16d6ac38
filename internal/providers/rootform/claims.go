package rootform

import (
	"cmp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// A claim is a setting that says how the login is made, and the Credential that decides it.
type claim struct {
	*setting
	root *Root
	doc  *config.Credential
}

func either(a, b func(claim) bool) func(claim) bool {
	return func(c claim) bool { return a(c) || b(c) }
}

func (c claim) isOneOf(words ...string) bool { return slices.Contains(words, strings.ToLower(c.value)) }

func isOff(c claim) bool { return c.isOneOf("false", "no", "n", "off", "0") }

func isOn(c claim) bool { return c.isOneOf("true", "yes", "y", "on", "1") }

func isChosenEntry(c claim) bool { return c.value == c.root.Entry }

func hasCABundle(c claim) bool { return c.doc.Spec.CABundle != "" }

func hasCA(c claim) bool { return hasCABundle(c) || c.root.ca != "" }

func isPaired(c claim) bool { return c.pairs(c.value) }

// pairs also accepts the address of a whole API, of which the document pairs only a part.
func (c claim) pairs(address string) bool {
	url, err := endpoint.Parse(address)
	return err == nil && slices.ContainsFunc(c.doc.Endpoints, func(entry endpoint.URL) bool {
		return entry.Covers(url) || url.Covers(entry)
	})
}

func (c claim) isAddress(other string) bool {
	own, err := endpoint.Parse(c.value)
	url, _ := endpoint.Parse(other) // It is zero if that fails.
	return err == nil && own == url
}

func isDocumentsRole(c claim) bool {
	spec := c.doc.Spec.AWS
	return c.err == nil && (c.value == spec.RoleARN || slices.Contains(spec.AssumeRoles, c.value))
}

// isDocumentsExternalID accepts any id with no role beside it, since no reader sends that.
func isDocumentsExternalID(c claim) bool {
	return !c.root.stated["ROLE_ARN"] || c.err == nil && c.value == c.doc.Spec.AWS.ExternalID
}

func isAWSEndpoint(c claim) bool { return isPaired(c) || c.isAddress(c.doc.Spec.AWS.STSEndpoint) }

// azureClouds has the names that cloud-provider-azure and Gardener take, in lower case.
var azureClouds = map[string]string{
	"azurecloud": "AzurePublicCloud", "azurepublic": "AzurePublicCloud", "azurepubliccloud": "AzurePublicCloud",
	"azurechina": "AzureChinaCloud", "azurechinacloud": "AzureChinaCloud",
	"azuregovernment": "AzureUSGovernmentCloud", "azureusgovernment": "AzureUSGovernmentCloud",
	"azureusgovernmentcloud": "AzureUSGovernmentCloud", "azurestackcloud": "AzureStackCloud",
}

func isDocumentsAzureCloud(c claim) bool {
	spec := c.doc.Spec.Azure
	named := azureClouds[strings.ToLower(c.value)]
	for _, cloud := range azurename.Clouds() { // spec.azure.authorityHost can choose a cloud too.
		if spec.Cloud == "" && cloud.Authority == spec.Authority().Origin() {
			return named == cloud.Name
		}
	}
	return named == cmp.Or(spec.Cloud, azurename.Clouds()[0].Name)
}

func isAzureManager(c claim) bool { return c.pairs(azurename.Endpoint(c.value)) }

func isAzureAudience(c claim) bool {
	if audience := c.doc.Spec.Azure.Audience; audience != "" {
		return strings.EqualFold(azurename.Endpoint(c.value), azurename.Endpoint(audience))
	}
	return isAzureManager(c)
}

func isAzureAuthority(c claim) bool {
	authority := c.doc.Spec.Azure.Authority()
	return c.isAddress(authority.String()) || c.isAddress(authority.Origin())
}

func (c claim) azureTenant() string {
	return cmp.Or(c.doc.Spec.Azure.TenantID, c.root.Get("TENANT_ID").Reveal())
}

func isAzureIdentitySystem(c claim) bool {
	inAuthority := strings.EqualFold(c.doc.Spec.Azure.Authority().Path(), "/"+azurename.ADFS)
	if inAuthority || strings.EqualFold(c.azureTenant(), azurename.ADFS) {
		return c.isOneOf(azurename.ADFS)
	}
	return c.isOneOf("azure_ad")
}

func isOwnTenant(c claim) bool { return c.err == nil && strings.EqualFold(c.value, c.azureTenant()) }

func isDocumentsKeystone(c claim) bool {
	own := config.OpenStack{AuthURL: c.value}
	return own.Keystone() == c.doc.Spec.OpenStack.Keystone()
}

func isVersion3(c claim) bool { return c.isOneOf("3", "3.0", "v3") }

// isSpareToken accepts Kubermatic's key beside a lasting login. The readers of files would prefer the token.
func isSpareToken(c claim) bool {
	return c.format == nil && (c.root.has("PASSWORD") || c.root.has("APPLICATION_CREDENTIAL_SECRET"))
}

func hasCloudsYAML(c claim) bool {
	for _, f := range c.root.contents.files {
		if f == cloudsYAML {
			return true
		}
	}
	return false
}

// needsNoOtherFile is for the name of a cloud. In a clouds.yaml that is a vendor's profile, which stands
// for an address. Elsewhere it chooses from the clouds.yaml, if there is one.
func needsNoOtherFile(c claim) bool {
	if c.format != cloudsYAML {
		return !hasCloudsYAML(c) || isChosenEntry(c)
	}
	return c.root.stated["AUTH_URL"]
}
