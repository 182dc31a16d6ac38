package providertest

import (
	"net/http"
	"time"

	"github.com/credbroker/credbroker/internal/cloud/knownapi"
	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakenutanix"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	"github.com/credbroker/credbroker/internal/testing/fakevcd"
	"github.com/credbroker/credbroker/internal/testing/fakevcenter"
)

// A subject is what the suite needs to make a provider mint.
type subject struct {
	endpoint string
	// action is the path of a POST that the provider relays, if it does not relay every one.
	action string
	// spec is the provider's field of the Credential, in JSON.
	spec string
	// root has a value for each field, by its name.
	root map[string]string
	// cloud accepts the root, on every host.
	cloud http.Handler
}

// subjects is keyed by the provider's field in a Credential. A second form of a provider is keyed FIELD/FORM.
var subjects = map[string]func() subject{
	"aws":          func() subject { return awsSubject(`{"roleARN": "` + awsRole + `", "passRoles": []}`) },
	"aws/bare key": func() subject { return awsSubject(`{}`) },
	"openstack": func() subject {
		return subject{
			endpoint: "https://cloud.test",
			spec:     `{"authURL": "https://cloud.test/v3"}`,
			root: map[string]string{
				"USERNAME": fakekeystone.Username, "PASSWORD": fakekeystone.Password, "PROJECT_NAME": fakekeystone.Project,
			},
			cloud: &fakekeystone.Keystone{TokenLife: 1000 * time.Hour},
		}
	},
	"azure": func() subject {
		return subject{
			endpoint: "https://management.azure.com",
			action:   "/subscriptions/4444/providers/Microsoft.Compute/register",
			spec:     `{}`,
			root: map[string]string{
				"TENANT_ID": fakeoauth.TenantID, "CLIENT_ID": fakeoauth.ClientID, "CLIENT_SECRET": fakeoauth.ClientSecret,
			},
			cloud: &fakeoauth.Clouds{},
		}
	},
	"gcp": func() subject {
		return subject{
			endpoint: "https://compute.googleapis.com/compute/v1/projects/platform",
			spec:     `{"scopes": ["https://www.googleapis.com/auth/compute"]}`,
			root:     map[string]string{"SERVICE_ACCOUNT": fakeoauth.ServiceAccount("https://oauth2.googleapis.com/token")},
			cloud:    &fakeoauth.Clouds{},
		}
	},
	"http/scaleway": func() subject {
		return subject{
			endpoint: "https://api.scaleway.com",
			action:   "/instance/v1/zones/fr-par-1/servers",
			spec:     `{"api": "scaleway"}`,
			root:     map[string]string{"SECRET_KEY": "5ca1e000-1111-4222-8333-444455556666"},
			cloud:    http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		}
	},
	"http/anexia": func() subject { return knownSubject("anexia", "/vsphere/v1/provisioning/vm.json") },
	"http/linode": func() subject { return knownSubject("linode", "/linode/instances") },
	"http/vultr":  func() subject { return knownSubject("vultr", "/instances") },
	"kubevirt": func() subject {
		return subject{
			endpoint: "https://cluster.test:6443",
			action:   "/apis/kubevirt.io/v1/namespaces/acme/virtualmachines",
			spec:     `{}`,
			root: map[string]string{"KUBECONFIG": `{current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}], ` +
				`clusters: [{name: a, cluster: {server: "https://cluster.test:6443"}}], ` +
				`users: [{name: a, user: {token: root/marker+0123456789}}]}`},
			cloud: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		}
	},
	"nutanix": func() subject {
		prism := fakenutanix.New()
		prism.Allow("acme", "ann", rootSecret)
		return subject{
			endpoint: fakenutanix.URL,
			action:   fakenutanix.Base + "/vms/list",
			spec:     `{}`,
			root:     map[string]string{"USERNAME": "ann", "PASSWORD": rootSecret},
			cloud:    prism,
		}
	},
	"vcd":              func() subject { return vcdSubject("acme", "PASSWORD") },
	"vcd/token":        func() subject { return vcdSubject("acme", "API_TOKEN") },
	"vcd/System":       func() subject { return vcdSubject("System", "PASSWORD") },
	"vcd/System token": func() subject { return vcdSubject("System", "API_TOKEN") },
	"vsphere": func() subject {
		return subject{
			endpoint: "https://vcenter.test",
			action:   "/rest/com/vmware/cis/session?~action=get",
			spec:     `{}`,
			root:     map[string]string{"USERNAME": fakevcenter.Username, "PASSWORD": fakevcenter.Password},
			cloud:    &fakevcenter.VCenter{},
		}
	},
	"http": func() subject {
		return subject{
			endpoint: "https://api.test/v1",
			spec:     `{"auth": "bearer", "probe": "/v1/locations"}`,
			root:     map[string]string{"TOKEN": "root/marker+0123456789"},
			cloud:    http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		}
	},
}

func knownSubject(name, action string) subject {
	api := knownapi.Named(name)
	return subject{
		endpoint: "https://" + api.Host + api.Base,
		action:   action,
		spec:     `{"api": "` + name + `"}`,
		root:     map[string]string{"TOKEN": "root/marker+0123456789"},
		cloud:    http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
	}
}

const awsRole = "arn:aws:iam::111122223333:role/acme"

func awsSubject(spec string) subject {
	key := fakests.Key{ID: "AKIAROOTACME", Secret: "root/marker+0123456789"}
	sts := &fakests.STS{}
	sts.AddKey(key)
	sts.AddRole(awsRole, fakests.Role{})
	return subject{
		endpoint: "https://ec2.eu-central-1.amazonaws.com",
		action:   "/?Action=DescribeInstances&Version=2016-11-15",
		spec:     spec,
		root:     map[string]string{"ACCESS_KEY_ID": key.ID, "SECRET_ACCESS_KEY": key.Secret},
		cloud:    sts,
	}
}

const rootSecret = "root/marker+0123456789"

func vcdSubject(org, secretField string) subject {
	director := fakevcd.New()
	director.AllowPassword(org, "ann", rootSecret)
	director.AllowToken(org, rootSecret)
	return subject{
		endpoint: fakevcd.URL,
		action:   "/api/vdc/" + fakevcd.ID + "/disk",
		spec:     `{"organization": "` + org + `"}`,
		root:     map[string]string{"ORG": "overridden", "USERNAME": "ann", secretField: rootSecret},
		cloud:    director,
	}
}
