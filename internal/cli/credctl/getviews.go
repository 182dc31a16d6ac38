package credctl

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

type namedValue struct{ name, value string }

// A sessionView is one provider's session in each of the formats of "credctl get".
type sessionView struct {
	// rows are for the table, and hold no secret.
	rows      []namedValue
	variables []namedValue
	// forProcess is nil unless the provider has the format credential-process.
	forProcess map[string]any
}

// viewOf returns false for a kind of session that this version does not know.
// A test checks that it knows every provider that is handed out.
func viewOf(c *pb.Credential) (sessionView, bool) {
	switch session := c.GetValue().(type) {
	case *pb.Credential_Aws:
		return awsView(session.Aws, when(c.GetExpiresAt())), true
	case *pb.Credential_Openstack:
		return openStackView(session.Openstack, c.GetEndpoint()), true
	case *pb.Credential_Azure:
		return azureView(session.Azure), true
	case *pb.Credential_Gcp:
		return gcpView(session.Gcp), true
	default:
		return sessionView{}, false
	}
}

func awsView(s *pb.AwsCredential, expires string) sessionView {
	return sessionView{
		rows: []namedValue{
			{"Region", s.GetRegion()},
			{"Session", s.GetAssumedRoleArn()},
			{"Access key id", s.GetAccessKeyId()},
		},
		variables: []namedValue{
			{"AWS_ACCESS_KEY_ID", s.GetAccessKeyId()},
			{"AWS_SECRET_ACCESS_KEY", s.GetSecretAccessKey()},
			{"AWS_SESSION_TOKEN", s.GetSessionToken()},
			{"AWS_REGION", s.GetRegion()},
			{"AWS_CREDENTIAL_EXPIRATION", expires},
		},
		forProcess: map[string]any{
			"Version":         1,
			"Expiration":      expires,
			"AccessKeyId":     s.GetAccessKeyId(),
			"SecretAccessKey": s.GetSecretAccessKey(),
			"SessionToken":    s.GetSessionToken(),
		},
	}
}

func azureView(s *pb.AzureCredential) sessionView {
	return sessionView{
		rows: []namedValue{{"Client id", s.GetClientId()}, {"Subscription", s.GetSubscriptionId()}},
		variables: []namedValue{
			{"AZURE_ACCESS_TOKEN", s.GetAccessToken()},
			{"AZURE_SUBSCRIPTION_ID", s.GetSubscriptionId()},
		},
	}
}

func gcpView(s *pb.GcpCredential) sessionView {
	return sessionView{
		rows: []namedValue{
			{"Service account", s.GetServiceAccount()},
			{"Project", s.GetProjectId()},
			{"Scopes", strings.Join(s.GetScopes(), " ")},
		},
		variables: []namedValue{
			{"CLOUDSDK_AUTH_ACCESS_TOKEN", s.GetAccessToken()},
			{"GOOGLE_OAUTH_ACCESS_TOKEN", s.GetAccessToken()},
			{"CLOUDSDK_CORE_PROJECT", s.GetProjectId()},
		},
	}
}

// openStackView has clients use the token as it is: a login with it would be refused.
func openStackView(s *pb.OpenStackCredential, endpoint string) sessionView {
	view := sessionView{
		rows:      []namedValue{{"Keystone", s.GetAuthUrl()}, {"Project", s.GetProjectId()}},
		variables: []namedValue{{"OS_AUTH_TYPE", "admin_token"}, {"OS_TOKEN", s.GetToken()}, {"OS_ENDPOINT", endpoint}},
	}
	for _, e := range s.GetCatalog() {
		entry := strings.Join([]string{e.GetType(), e.GetInterface(), e.GetRegion(), e.GetUrl()}, " ")
		view.rows = append(view.rows, namedValue{"Catalog", entry})
	}
	urls := serviceURLs(s.GetCatalog(), endpoint)
	for _, service := range slices.Sorted(maps.Keys(urls)) {
		name := "OS_" + strings.ToUpper(strings.ReplaceAll(service, "-", "_")) + "_ENDPOINT_OVERRIDE"
		view.variables = append(view.variables, namedValue{name, urls[service]})
	}
	return view
}

// serviceType matches what can be part of a variable's name.
var serviceType = regexp.MustCompile(`^[a-z0-9-]+$`)

// serviceURLs picks a URL for each type of service: one under the endpoint, or else a public one, or else the first.
func serviceURLs(catalog []*pb.CatalogEndpoint, endpoint string) map[string]string {
	underEndpoint := func(url string) bool { return strings.HasPrefix(url+"/", endpoint+"/") }
	urls := map[string]string{}
	for _, e := range catalog {
		picked := urls[e.GetType()]
		if !serviceType.MatchString(e.GetType()) || underEndpoint(picked) {
			continue
		}
		if picked == "" || e.GetInterface() == "public" || underEndpoint(e.GetUrl()) {
			urls[e.GetType()] = e.GetUrl()
		}
	}
	return urls
}
