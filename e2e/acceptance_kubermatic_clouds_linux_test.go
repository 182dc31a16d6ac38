//go:build e2e && acceptance

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// A kubermaticCloud adds to a cloud how Kubermatic keeps its root.
type kubermaticCloud struct {
	acceptanceCloud
	// keys has the key of the Secret for each variable of machine-controller, and emptyKeys the Secret's other keys.
	keys      map[string]string
	emptyKeys []string
	// config renders cloud-config from the Secret's data. With hasCSI it holds the root, and the tenant's cluster gets a copy.
	config func(secret map[string]string) string
	hasCSI bool
	// edits are pairs of old and new text, for the template's lines that say EDIT.
	edits []string
	// newRoot makes a second root, and endOldRoot makes the first useless.
	newRoot    func() map[string]string
	endOldRoot func()
}

// secret returns the data of Kubermatic's Secret for a root.
func (c kubermaticCloud) secret(root map[string]string) map[string]string {
	data := map[string]string{}
	for _, key := range c.emptyKeys {
		data[key] = ""
	}
	for _, variable := range c.variables(root) {
		name, value, _ := strings.Cut(variable, "=")
		data[c.keys[strings.Replace(name, "OS_USERNAME", "OS_USER_NAME", 1)]] = value
	}
	return data
}

func TestAcceptanceAWSKubermaticPage(t *testing.T) {
	playKubermaticPage(t, func(r *interceptRig) kubermaticCloud {
		m := r.startMoto()
		iam := m.queryAPI(m.newUser("owner", "iam:*"), "iam", "2010-05-08")
		cloud := awsForMachines(r, m)
		return kubermaticCloud{
			acceptanceCloud: cloud,
			keys:            map[string]string{"AWS_ACCESS_KEY_ID": "accessKeyId", "AWS_SECRET_ACCESS_KEY": "secretAccessKey"},
			config: func(map[string]string) string {
				return fmt.Sprintf(kubermaticCloudConfig, cloud.spec["vpcId"], "", motoRole(controlPlaneRole))
			},
			endOldRoot: func() { iam("DeleteAccessKey", "UserName", "platform", "AccessKeyId", cloud.root["ACCESS_KEY_ID"]) },
			newRoot: func() map[string]string {
				key := iam("CreateAccessKey", "UserName", "platform")
				return awsRoot(aws.Credentials{AccessKeyID: element(key, "AccessKeyId"), SecretAccessKey: element(key, "SecretAccessKey")})
			},
		}
	})
}

func TestAcceptanceOpenStackKubermaticPage(t *testing.T) {
	playKubermaticPage(t, func(r *interceptRig) kubermaticCloud {
		o := serveOpenStack(r)
		account := o.keystone.newAccount(t)
		return kubermaticCloud{
			acceptanceCloud: openStackForMachines(o, account),
			keys: map[string]string{
				"OS_USER_NAME": "username", "OS_PASSWORD": "password", "OS_DOMAIN_NAME": "domain", "OS_PROJECT_NAME": "project",
				"OS_PROJECT_ID": "projectID", "OS_APPLICATION_CREDENTIAL_ID": "applicationCredentialID",
				"OS_APPLICATION_CREDENTIAL_SECRET": "applicationCredentialSecret",
			},
			emptyKeys: []string{"projectID", "applicationCredentialID", "applicationCredentialSecret", "token"},
			config: func(secret map[string]string) string {
				return fmt.Sprintf("[Global]\nauth-url = %q\nregion = %q\nusername = %q\npassword = %q\ntenant-name = %q\ndomain-name = %q\n",
					namedKeystone+"/v3", openStackRegion, secret["username"], secret["password"], secret["project"], secret["domain"])
			},
			hasCSI: true,
			edits: []string{
				"https://keystone.cloud.example", namedKeystone, "https://nova.cloud.example", namedNova,
				"https://neutron.cloud.example", namedNeutron, "https://glance.cloud.example", namedGlance,
				"https://octavia.cloud.example", namedOctavia, "https://cinder.cloud.example", namedCinder,
			},
			endOldRoot: func() {
				account.call(http.MethodPatch, "/users/"+account.id, account.admin, object{"user": object{"enabled": false}}).into(t, nil)
			},
			newRoot: func() map[string]string { return account.newColleague(t).passwordRoot() },
		}
	})
}

// newColleague returns another user of the account's project.
func (a *account) newColleague(t *testing.T) *account {
	t.Helper()
	colleague := a.newAccount(t)
	colleague.project = a.project
	var found struct{ Projects, Roles []struct{ ID string } }
	a.call(http.MethodGet, "/projects?name="+a.project, a.admin, nil).into(t, &found)
	a.call(http.MethodGet, "/roles?name=member", a.admin, nil).into(t, &found)
	a.call(http.MethodPut, "/projects/"+found.Projects[0].ID+"/users/"+colleague.id+"/roles/"+found.Roles[0].ID, a.admin, nil).into(t, nil)
	return colleague
}
