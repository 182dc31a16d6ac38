package azure

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/internal/cloud/azurename"
	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// audienceForm fits one application's URI. A space would begin a second scope.
var audienceForm = regexp.MustCompile(`^(https|api)://[\w.:-]+(/[\w./:~-]*)?$`)

// checkCloud checks that the authority, the audience and the endpoints are those of one cloud.
func checkCloud(doc *config.Credential, report *config.Report) {
	errorf := func(field, format string, args ...any) { report.Errorf(doc.Origin, field, format, args...) }
	spec, clouds := doc.Spec.Azure, azurename.Clouds()
	own := slices.IndexFunc(clouds,
		func(c azurename.Cloud) bool { return c.Name == cmp.Or(spec.Cloud, clouds[0].Name) })
	switch authority := spec.Authority(); {
	case own < 0 && spec.Cloud != azurename.Stack:
		errorf("spec.azure.cloud", "must be %s, %s, %s or %s",
			clouds[0].Name, clouds[1].Name, clouds[2].Name, azurename.Stack)
	case own < 0 && (spec.AuthorityHost == "" || spec.Audience == ""):
		errorf("spec.azure.cloud", "is %s, which needs spec.azure.authorityHost and audience; "+
			"Resource Manager gives both at /metadata/endpoints?api-version=2015-01-01", azurename.Stack)
	case !strings.HasPrefix(authority.String(), "https://") || authority.Path() != "" && !isADFS(authority):
		errorf("spec.azure.authorityHost",
			"must be an https URL with no path, such as %s, or with the path /adfs", clouds[0].Authority)
	}
	if spec.Audience != "" && !audienceForm.MatchString(spec.Audience) {
		errorf("spec.azure.audience", "must be one URI, such as https://management.adfs.azurestack.local/GUID")
	}
	for _, url := range doc.Endpoints {
		other := slices.IndexFunc(clouds, func(c azurename.Cloud) bool { return c.Manager == url.String() })
		switch manager, _ := endpoint.Parse(azurename.Endpoint(url.String())); {
		case url.Path() != "":
			errorf("spec.endpoints", "has a path in %s, but a token is for a whole resource; write %s, "+
				"or put an audience in spec.azure.audience", url, url.Origin())
		case manager != url:
			errorf("spec.endpoints", "has %s; write %s, which stands for both", url, manager)
		case other >= 0 && other != own:
			errorf("spec.endpoints",
				"has %s, which is in another cloud; set spec.azure.cloud to %s", url, clouds[other].Name)
		}
	}
}

func isADFS(authority endpoint.URL) bool {
	return strings.EqualFold(authority.Path(), "/"+azurename.ADFS)
}

// scope returns what the token for a paired endpoint is asked for with.
func (m *minter) scope(paired endpoint.URL) string {
	resource := paired.String()
	if audience := m.doc.Spec.Azure.Audience; audience != "" && paired == m.doc.Endpoints[0] {
		resource = azurename.Resource(audience)
	}
	return resource + "/.default"
}
