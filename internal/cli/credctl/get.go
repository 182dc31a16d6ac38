package credctl

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/credbroker/credbroker/internal/cli"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

func getCommand(r *remote) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get REF --endpoint URL",
		Short: "Get a short-lived credential for an endpoint",
		Long:  "Get a short-lived credential for an endpoint. The table shows no secret; the other formats do.",
		Example: `  credctl get env:MACHINE_ACME --endpoint https://ec2.eu-central-1.amazonaws.com
  eval "$(credctl get acme-aws --endpoint ec2.eu-central-1.amazonaws.com -o env)"

  # In ~/.aws/config:
  credential_process = credctl get acme-aws --endpoint ec2.eu-central-1.amazonaws.com -o credential-process`,
	}
	r.takeRef(cmd)
	endpoint := endpointFlag(cmd)
	out := outputFlag(cmd, "env", "credential-process")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return r.call(cmd, func(ctx context.Context, c connection) error {
			reply, err := pb.NewCredentialServiceClient(c.Conn()).Issue(ctx, &pb.IssueRequest{Ref: refOf(args), Endpoint: utf8(*endpoint)})
			if err != nil {
				return err
			}
			switch credential := reply.GetCredential(); {
			case credential.GetValue() == nil && !out.is("json"):
				return errors.New("this release of credctl cannot show that kind of credential; use -o json, or upgrade")
			case out.is("credential-process") && credential.GetAws() == nil:
				return cli.Usagef("credential-process is a format of AWS; use -o env or json")
			case out.is("env"):
				return printVariables(cmd.OutOrStdout(), credential)
			case out.is("credential-process"):
				return printForProcess(cmd.OutOrStdout(), credential)
			}
			return out.print(cmd, reply, credentialTable(reply))
		})
	}
	return cmd
}

func endpointFlag(cmd *cobra.Command) *string {
	endpoint := cmd.Flags().String("endpoint", "", "the `URL` that the credential will be sent to (required)")
	_ = cmd.MarkFlagRequired("endpoint")
	return endpoint
}

// utf8 lets a bad argument reach the broker, which says what is wrong with it.
func utf8(s string) string { return strings.ToValidUTF8(s, "\ufffd") }

func credentialTable(reply *pb.IssueResponse) (t table) {
	c := reply.GetCredential()
	t.field("Credential", c.GetName())
	t.field("Tenant", c.GetTenant())
	t.field("Endpoint", c.GetEndpoint())
	t.field("Region", c.GetAws().GetRegion())
	t.field("Session", c.GetAws().GetAssumedRoleArn())
	t.field("Access key id", c.GetAws().GetAccessKeyId())
	t.field("Keystone", c.GetOpenstack().GetAuthUrl())
	t.field("Project", c.GetOpenstack().GetProjectId())
	for _, e := range c.GetOpenstack().GetCatalog() {
		t.field("Catalog", strings.Join([]string{e.GetType(), e.GetInterface(), e.GetRegion(), e.GetUrl()}, " "))
	}
	t.field("Client id", c.GetAzure().GetClientId())
	t.field("Subscription", c.GetAzure().GetSubscriptionId())
	t.field("Service account", c.GetGcp().GetServiceAccount())
	t.field("Project", c.GetGcp().GetProjectId())
	t.field("Scopes", strings.Join(c.GetGcp().GetScopes(), " "))
	if c.GetAws() != nil {
		t.field("Secret", "hidden; use -o env, json or credential-process")
	} else {
		t.field("Secret", "hidden; use -o env or json")
	}
	t.field("Expires", when(c.GetExpiresAt()))
	t.field("Lease", c.GetLeaseId())
	t.field("Request id", reply.GetRequestId())
	return t
}

func variablesOf(c *pb.Credential) [][2]string {
	if s := c.GetOpenstack(); s != nil {
		return openStackVariables(c.GetEndpoint(), s)
	} else if t := c.GetAzure(); t != nil {
		return [][2]string{{"AZURE_ACCESS_TOKEN", t.GetAccessToken()}, {"AZURE_SUBSCRIPTION_ID", t.GetSubscriptionId()}}
	} else if t := c.GetGcp(); t != nil {
		return [][2]string{{"CLOUDSDK_AUTH_ACCESS_TOKEN", t.GetAccessToken()}, {"GOOGLE_OAUTH_ACCESS_TOKEN", t.GetAccessToken()}, {"CLOUDSDK_CORE_PROJECT", t.GetProjectId()}}
	}
	return [][2]string{
		{"AWS_ACCESS_KEY_ID", c.GetAws().GetAccessKeyId()},
		{"AWS_SECRET_ACCESS_KEY", c.GetAws().GetSecretAccessKey()},
		{"AWS_SESSION_TOKEN", c.GetAws().GetSessionToken()},
		{"AWS_REGION", c.GetAws().GetRegion()},
		{"AWS_CREDENTIAL_EXPIRATION", when(c.GetExpiresAt())},
	}
}

// openStackVariables has clients use the token as it is: a login with it would be refused.
func openStackVariables(endpoint string, s *pb.OpenStackCredential) [][2]string {
	variables := [][2]string{{"OS_AUTH_TYPE", "admin_token"}, {"OS_TOKEN", s.GetToken()}, {"OS_ENDPOINT", endpoint}}
	urls := map[string]string{}
	for _, e := range s.GetCatalog() {
		if serviceType.MatchString(e.GetType()) && (urls[e.GetType()] == "" || e.GetInterface() == "public" || strings.HasPrefix(e.GetUrl()+"/", endpoint+"/")) &&
			!strings.HasPrefix(urls[e.GetType()]+"/", endpoint+"/") {
			urls[e.GetType()] = e.GetUrl()
		}
	}
	for _, service := range slices.Sorted(maps.Keys(urls)) {
		variables = append(variables, [2]string{"OS_" + strings.ToUpper(strings.ReplaceAll(service, "-", "_")) + "_ENDPOINT_OVERRIDE", urls[service]})
	}
	return variables
}

// serviceType matches what can be part of a variable's name.
var serviceType = regexp.MustCompile(`^[a-z0-9-]+$`)

func printVariables(w io.Writer, c *pb.Credential) error {
	var text strings.Builder
	for _, v := range variablesOf(c) {
		text.WriteString("export " + v[0] + "=" + cli.ShellQuote(v[1]) + "\n")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func printForProcess(w io.Writer, c *pb.Credential) error {
	return json.NewEncoder(w).Encode(map[string]any{
		"Version": 1, "Expiration": when(c.GetExpiresAt()),
		"AccessKeyId": c.GetAws().GetAccessKeyId(), "SecretAccessKey": c.GetAws().GetSecretAccessKey(), "SessionToken": c.GetAws().GetSessionToken(),
	})
}
