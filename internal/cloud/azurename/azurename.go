// Package azurename knows Azure's clouds.
package azurename

import "strings"

// A Cloud is Azure's public cloud, or a sovereign one.
type Cloud struct {
	Name, Authority, Manager string
	// classic is the older name of Manager as a token's audience, which SDKs still ask for.
	classic string
}

const (
	// Stack is the name of every Azure Stack Hub. Each has addresses of its own.
	Stack = "AzureStackCloud"
	// ADFS stands in the place of the tenant in a login's path at Active Directory Federation Services.
	ADFS = "adfs"
)

// Clouds lists them, the public one first.
func Clouds() []Cloud {
	return []Cloud{
		{
			"AzurePublicCloud", "https://login.microsoftonline.com", "https://management.azure.com",
			"https://management.core.windows.net",
		},
		{
			"AzureUSGovernmentCloud", "https://login.microsoftonline.us", "https://management.usgovcloudapi.net",
			"https://management.core.usgovcloudapi.net",
		},
		{
			"AzureChinaCloud", "https://login.chinacloudapi.cn", "https://management.chinacloudapi.cn",
			"https://management.core.chinacloudapi.cn",
		},
	}
}

// Resource returns a resource, or that of a /.default scope, with no slash at its end.
func Resource(resourceOrScope string) string {
	return strings.TrimRight(strings.TrimSuffix(resourceOrScope, "/.default"), "/")
}

// IsAudience reports whether a resource, or its /.default scope, is a Credential's audience. That may be empty.
func IsAudience(resource, audience string) bool {
	return audience != "" && strings.EqualFold(Endpoint(resource), Endpoint(audience))
}

// Endpoint returns the URL that a resource, or its /.default scope, stands for.
func Endpoint(resource string) string {
	resource = Resource(resource)
	for _, c := range Clouds() {
		if strings.EqualFold(resource, c.classic) {
			return c.Manager
		}
	}
	return resource
}
