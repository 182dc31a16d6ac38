// Package azurename knows Azure's clouds.
package azurename

import "strings"

// A Cloud is Azure's public cloud, or a sovereign one.
type Cloud struct {
	Name, Authority, Manager string
	// classic is the older name of Manager as a token's audience, which SDKs still ask for.
	classic string
}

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

// Endpoint returns the URL that a resource, or its /.default scope, stands for.
func Endpoint(resource string) string {
	resource = strings.TrimRight(strings.TrimSuffix(resource, "/.default"), "/")
	for _, c := range Clouds() {
		if strings.EqualFold(resource, c.classic) {
			return c.Manager
		}
	}
	return resource
}
