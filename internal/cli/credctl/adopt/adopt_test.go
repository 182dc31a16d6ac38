package adopt

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/fakests"
	"github.com/credbroker/credbroker/internal/kube"
	"github.com/credbroker/credbroker/internal/kube/adoption"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
	"github.com/credbroker/credbroker/internal/testing/fakenutanix"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	"github.com/credbroker/credbroker/internal/testing/fakevcd"
	"github.com/credbroker/credbroker/internal/testing/fakevcenter"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const (
	openStackSpec = "endpoints: [https://keystone.test/v3], openstack: {authURL: https://keystone.test/v3}"
	azureSpec     = "endpoints: [https://management.azure.com], azure: {}"
	googleSpec    = "endpoints: [https://compute.googleapis.com], gcp: {scopes: [https://www.googleapis.com/auth/compute]}"
	hetznerSpec   = "endpoints: [https://api.cloud.test/v1], http: {api: hetzner}"
	vsphereSpec   = "endpoints: [https://vcenter.test], vsphere: {}"
	nutanixSpec   = "endpoints: [https://prism.test], nutanix: {}"
	vcdSpec       = "endpoints: [" + fakevcd.URL + "], vcd: {}"

	cloudsYAML = "\ufeff# Ours.\r\nclouds:\r\n  prod:\r\n    region_name: one\r\n    auth:\r\n      username: machines  # who\r\n" +
		"      password: '" + fakekeystone.Password + "'\r\n      project_name: acme\r\n      domain_name: Default\r\n"
)

func (r *rig) serveClouds() {
	r.Serve("keystone.test:443", &fakekeystone.Keystone{})
	r.Serve("login.microsoftonline.com:443", &fakeoauth.Clouds{})
	r.Serve("oauth2.googleapis.com:443", &fakeoauth.Clouds{})
	r.Serve("vcenter.test:443", &fakevcenter.VCenter{})
	prism, director := fakenutanix.New(), fakevcd.New()
	prism.Allow("acme", "machines", APIToken("acme"))
	r.Serve("prism.test:443", prism)
	director.AllowPassword("acme", "machines", APIToken("acme"))
	director.AllowToken("acme", APIToken("acme"))
	r.Serve("vcd.cloud.test:443", director)
	r.Serve("api.cloud.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Header.Get("Authorization") != "Bearer "+APIToken("acme") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
}

func (r *rig) failOnWrites() {
	r.around = func(what string, call func() error) error {
		if strings.HasPrefix(what, "write") || what == "Probe" {
			r.t.Errorf("it called %s", what)
		}
		return call()
	}
}

func TestCopyOnlyNeverWritesThePlatformsSecret(t *testing.T) {
	withRig(t, func(r *rig) {
		key := r.saveKey("acme")
		original := r.cluster.content(from)
		r.adopter.CopyOnly = true
		r.adopt(Copied)
		r.wantInForce(key)

		r.adopter.CopyOnly = false
		r.adopt(Adopted)
		r.adopter.CopyOnly = true
		r.adopt(Skipped, "no root to copy")
		r.undo(Restored)
		r.wantEqual(r.cluster.content(from), original)
	})
}

func TestEveryFormGoesAndComesBack(t *testing.T) {
	googleKey := fakeoauth.ServiceAccount("https://oauth2.googleapis.com/token")
	profile := fmt.Sprintf("\ufeff[default]\r\naws_access_key_id = %s\r\naws_secret_access_key = %s", Root("acme").ID, Root("acme").Secret)
	const user, password = fakevcenter.Username, fakevcenter.Password
	const infraUser, infraPassword = "infraManagementUserUsername", "infraManagementUserPassword"
	vsphereConf := fmt.Sprintf("[Global]\nuser = %q\npassword = %q\n[VirtualCenter \"vcenter.test\"]\nport = 443\n", user, password)
	for name, c := range map[string]struct {
		spec string
		data values
	}{
		"AWS keys":    {awsSpec, values{"accessKeyID": Root("acme").ID, "secretAccessKey": Root("acme").Secret + "\n"}},
		"AWS profile": {awsSpec, values{"credentials": profile}},
		"clouds.yaml": {openStackSpec, values{"clouds.yaml": cloudsYAML}},
		"OpenStack keys": {openStackSpec, values{
			"username": "machines", "password": fakekeystone.Password, "domain": "Default", "project": "acme", "applicationCredentialID": "",
		}},
		"Azure": {azureSpec, values{
			"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "clientSecret": fakeoauth.ClientSecret, "subscriptionID": "4444",
		}},
		"Google":           {googleSpec, values{"serviceaccount.json": googleKey}},
		"Google in base64": {googleSpec, values{"serviceAccount": base64.StdEncoding.EncodeToString([]byte(googleKey))}},
		"token":            {hetznerSpec, values{"token": APIToken("acme"), "network": "one"}},

		"vSphere":              {vsphereSpec, values{"username": user, "password": password, infraUser: "", infraPassword: ""}},
		"vSphere's two users":  {vsphereSpec, values{"username": user, "password": password, infraUser: user, infraPassword: password + "2"}},
		"vSphere's user twice": {vsphereSpec, values{"username": user, "password": password, infraUser: user, infraPassword: password}},
		"vSphere by host":      {vsphereSpec, values{"vcenter.test.username": user, "vcenter.test.password": password}},
		"vsphere.conf":         {vsphereSpec, values{"csi-vsphere.conf": vsphereConf}},
		"credentials.yaml":     {vsphereSpec, values{"credentials.yaml": "username: " + user + "\npassword: '" + password + "'\n"}},

		"Nutanix": {nutanixSpec, values{"username": "machines", "password": APIToken("acme")}},
		"Nutanix with CSI": {nutanixSpec, values{
			"username": "machines", "password": APIToken("acme"), "csiUsername": "csi", "csiPassword": "another-0123",
		}},
		"Cloud Director's password": {vcdSpec, values{
			"username": "machines", "password": APIToken("acme"), "apiToken": "", "organization": "acme", "vdc": "one",
		}},
		"Cloud Director's token": {vcdSpec, values{
			"username": "", "password": "", "apiToken": APIToken("acme"), "organization": "acme", "vdc": "one",
		}},
		"Cloud Director's token and password": {vcdSpec, values{
			"username": "machines", "password": "unused-marker", "apiToken": APIToken("acme"), "organization": "acme",
		}},
		"Cloud Director for CSI": {"endpoints: [" + fakevcd.URL + "], vcd: {organization: acme}", values{"refreshToken": APIToken("acme")}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.serveClouds()
				r.STS.AddKey(Root("acme"))
				r.template(controller, c.spec)
				r.cluster.set(from, c.data)
				original := r.cluster.content(from)
				r.adopt(Adopted)
				swapped := r.cluster.secret(from).data
				text := fmt.Sprintf("%s", swapped)
				if strings.Contains(text, "marker") || len(swapped) != len(c.data) {
					t.Errorf("the platform has %s", text)
				}
				for field, value := range r.placeholder() {
					if looksLikePlaceholder(value) && !strings.Contains(text, value) {
						t.Errorf("the platform lacks the placeholder's %s", field)
					}
				}

				// Another tenant gets hold of the placeholder, before and after its own adoption.
				r.job = Job{From: Name{"kubermatic", "credential-globex"}, To: Name{"roots", "cluster-globex"}}
				stolen := values{}
				for key, value := range swapped {
					stolen[key] = string(value)
				}
				r.cluster.set(r.job.From, stolen)
				r.adopt(Refused, "foreign-placeholder")
				r.cluster.set(r.job.From, c.data)
				r.adopt(Adopted)
				root := r.cluster.content(r.job.To)
				r.cluster.set(r.job.From, stolen)
				r.adopt(Refused, "another Credential's placeholder")
				r.undo(Refused, "changed")
				r.wantEqual(r.cluster.content(r.job.To), root)

				r.job = Job{From: from, To: to}
				r.failOnWrites()
				r.adopt(Unchanged)
				r.passCalls()
				r.template(controller, c.spec+", placeholderVersions: [2]")
				r.adopt(Renewed)
				r.Stop()
				r.undo(Restored)
				r.wantEqual(r.cluster.content(from), original)
			})
		})
	}
}

func TestOnlyTheOperatorDescribesTheRoot(t *testing.T) {
	withRig(t, func(r *rig) {
		key := r.saveKey("acme")
		r.cluster.set(from, values{recordKey: "{", adoption.NextPrefix + "accessKeyId": "x"})
		r.cluster.edit(from, func(o *kube.Object) {
			o.SetAnnotations(values{lastApplied: "{}", "note": "kept", "backup": r.cluster.secret(from).object.Object["data"].(map[string]any)["secretAccessKey"].(string)})
		})
		original := r.cluster.content(from)
		r.template(controller, awsSpec+", tenant: $(labels.tenant)")
		r.adopt(Refused, "credential", "INVALID_REQUEST: the template fleet would yield nothing: spec.tenant: the Secret's label tenant is missing")
		r.job.Labels, r.job.Annotations = values{"tenant": "acme"}, values{"project": "shop"}
		r.adopt(Adopted)

		root, swappedAt := r.cluster.secret(to), time.Now().UTC().Format(time.RFC3339)
		r.wantEqual(fmt.Sprint(root.labels, root.annotations), fmt.Sprint(r.job.Labels,
			values{"project": "shop", adoption.Source: from.String(), adoption.SourceUID: "", adoption.SwappedAt: swappedAt}))
		r.wantEqual(fmt.Sprint(keysOf(root.data, nil)), "[.credbroker.record .credbroker.stamp accessKeyId secretAccessKey]")
		r.wantEqual(fmt.Sprint(r.cluster.secret(from).annotations), "map[note:kept]")
		r.wantInForce(key)

		r.job.Labels["tenant"], r.job.IsSelected = "renamed", true
		r.adopt(Unchanged, "the label tenant of "+to.String()+` stays "acme"; name the Secret`)
		r.wantEqual(r.cluster.secret(to).labels["tenant"], "acme")
		r.job.IsSelected = false
		r.adopt(Renewed, "--label changes tenant of "+to.String()+` from "acme" to "renamed"`)
		r.wantEqual(fmt.Sprint(r.adopt(Unchanged).Warnings), "[]")
		r.wantEqual(r.cluster.value(from, "accessKeyId"), r.placeholder()["ACCESS_KEY_ID"])
		r.undo(Restored)
		r.wantEqual(r.cluster.content(from), original)
		if _, isSwapped := adoption.SwapTime(r.cluster.secret(to).annotations); isSwapped {
			t.Error("the root is still marked as swapped")
		}
		r.wantInForce(key)

		r.job.IsSelected = true
		r.adopt(Skipped, "undone")
		r.job.IsSelected = false
		r.adopt(Adopted)
	})
}

func TestARootThatWasCopiedByHand(t *testing.T) {
	withRig(t, func(r *rig) {
		key := r.saveKey("acme")
		r.cluster.set(from, values{"assumeRoleARN": "", "csiPassword": "for-another-service"})
		original := r.cluster.content(from)
		r.cluster.edit(to, func(o *kube.Object) { o.Object["type"] = rootType })
		r.cluster.set(to, values{"accessKeyId": key.ID})
		r.adopt(Refused, "holds another root")
		r.cluster.set(to, values{"secretAccessKey": Root("other").Secret})
		r.adopt(Refused, "holds another root")
		r.cluster.set(to, values{"secretAccessKey": key.Secret})
		r.adopt(Adopted, "csiPassword of kubermatic/credential-acme is no part of the root")
		r.undo(Restored)
		r.wantEqual(r.cluster.content(from), original)
	})
}

func TestADryRunWritesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		dry := func(do func()) {
			r.failOnWrites()
			r.adopter.DryRun = true
			do()
			r.passCalls()
			r.adopter.DryRun = false
		}
		r.saveKey("acme")
		dry(func() { r.adopt(Adopted, "cluster-acme") })
		r.adopt(Adopted)
		r.template(controller, awsSpec+", placeholderVersions: [2, 1]")
		dry(func() { r.adopt(Renewed) })
		dry(func() { r.undo(Restored) })
		r.saveKey("second")
		dry(func() { r.adopt(Adopted) })
		dry(func() { r.undo(Unchanged) })
	})
}

func TestANewKey(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cluster.set(from, values{"accessKeyId": "AKIAWRONG", "secretAccessKey": "root/marker+wrong"})
		r.adopt(Failed, "the cloud refused")
		first := r.saveKey("acme")
		r.adopt(Adopted)
		swapped := r.placeholder()

		r.cluster.set(from, values{"secretAccessKey": Root("second").Secret})
		r.adopt(Refused, "half-replaced", "SECRET_ACCESS_KEY")
		r.undo(Refused, "changed", "secretAccessKey")
		r.cluster.set(from, values{"accessKeyId": Root("second").ID, "secretAccessKey": swapped["SECRET_ACCESS_KEY"]})
		r.adopt(Refused, "half-replaced", "ACCESS_KEY_ID")

		r.cluster.set(from, values{"secretAccessKey": "root/marker+wrong"})
		r.around = func(_ string, call func() error) error {
			r.wantEqual(r.cluster.value(to, "accessKeyId"), first.ID)
			return call()
		}
		r.adopt(Failed, "the earlier root stays in force")
		r.passCalls()
		status, err := r.adopter.Broker.Status(r.t.Context(), &pb.StatusRequest{FailingOnly: true})
		if err != nil || len(status.GetCredentials()) > 0 || strings.Contains(r.cluster.content(to), adoption.NextPrefix) {
			t.Errorf("the bad key has left a trace: %v, %v", status, err)
		}
		r.wantInForce(first)

		second := r.saveKey("second")
		saved := r.cluster.content(from)
		r.adopt(Adopted)
		r.wantInForce(second)
		r.wantEqual(r.cluster.value(from, "accessKeyId"), swapped["ACCESS_KEY_ID"])
		r.undo(Restored)
		r.wantEqual(r.cluster.content(from), saved)
	})
}

// A root's version leaves passwords out, so only the stamp tells these two apart.
func TestAReplicaThatLagsVerifiesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.serveClouds()
		r.template(controller, openStackSpec)
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML})
		r.adopt(Adopted)
		r.cluster.set(from, values{"clouds.yaml": strings.Replace(cloudsYAML, "<password>", "<wrong>", 1)})
		r.around = func(what string, call func() error) error {
			if what == "Probe" { // The broker sees a Secret that an earlier run left.
				r.cluster.set(to, values{adoption.NextPrefix + "clouds.yaml": cloudsYAML, adoption.NextPrefix + adoption.StampKey: "earlier"})
				time.Sleep(time.Second)
			}
			return call()
		}
		r.adopt(Failed, "has not taken up")
		r.passCalls()

		r.job.IsSelected = true
		r.adopt(Failed, "the cloud refused")
		r.failOnWrites()
		r.adopt(Refused, "could lock the account")
		r.passCalls()
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML})
		r.adopt(Adopted)
	})
}

func TestUndoKeepsWhatOthersChanged(t *testing.T) {
	withRig(t, func(r *rig) {
		r.saveKey("acme")
		r.adopt(Adopted)
		rotated := fakests.Key{ID: "AKIAROTATED", Secret: "root/marker+rotated"}
		r.cluster.set(to, values{"accessKeyId": rotated.ID, "secretAccessKey": rotated.Secret})
		r.adopt(Unchanged)
		r.cluster.set(from, values{"note": "edited", "assumeRoleExternalID": "added"})
		r.undo(Restored, "assumeRoleExternalID has changed")
		r.wantEqual(fmt.Sprintf("%s", r.cluster.secret(from).data),
			"map[accessKeyId:AKIAROTATED assumeRoleExternalID:added note:edited secretAccessKey:root/marker+rotated]")
	})
	withRig(t, func(r *rig) {
		r.serveClouds()
		r.template(controller, openStackSpec)
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML})
		r.adopt(Adopted)
		r.cluster.set(from, values{"clouds.yaml": strings.Replace(r.cluster.value(from, "clouds.yaml"), "name: one", "name: two", 1)})
		r.template(controller, openStackSpec+", placeholderVersions: [2]")
		r.adopt(Renewed)
		r.undo(Refused, "changed", "clouds.yaml")
		Contains(t, r.cluster.value(from, "clouds.yaml"), "\ufeff# Ours.\r\n", "region_name: two\r\n", "  # who\r\n")
	})
}

func TestRefusals(t *testing.T) {
	setField := func(name Name, field string, value any) func(*rig) {
		return func(r *rig) { r.cluster.edit(name, func(o *kube.Object) { o.Object[field] = value }) }
	}
	setKeys := func(data values) func(*rig) { return func(r *rig) { r.cluster.set(from, data) } }
	written := func(name string, reads Name) string {
		return Credential(name, FromSecret(name)[0], fmt.Sprintf("secretRef: {namespace: %s, name: %s}", reads.Namespace, reads.Name))
	}
	for want, prepare := range map[string]func(*rig){
		"immutable":                  setField(from, "immutable", true),
		"is no platform's key":       setField(from, "type", "kubernetes.io/service-account-token"),
		"has not the type":           setField(to, "type", "Opaque"),
		"workload-identity":          setKeys(values{"workloadIdentityTokenFile": "/token"}),
		"pinned-ca":                  setKeys(values{"ca_bundle": "a CA"}),
		"thumbprint":                 setKeys(values{"thumbprint": "AB:CD"}),
		"names a role":               setKeys(values{"assumeRoleARN": Role("other")}),
		"would still hold a secret":  setKeys(values{"note": Root("acme").Secret}),
		"holds no key":               func(r *rig) { r.template(controller, hetznerSpec) },
		"no Credential would read":   func(r *rig) { r.job.To.Namespace = "elsewhere" },
		"would take the placeholder": func(r *rig) { r.configure(written("old", from) + written("new", to)) },
		"with --credential":          func(r *rig) { r.configure(written("one", to) + written("two", to)) },
		"is for workload identity": func(r *rig) {
			r.cluster.edit(from, func(o *kube.Object) {
				o.SetLabels(values{"security.gardener.cloud/purpose": "workload-identity-token-requestor"})
			})
		},
		"holds another root": func(r *rig) {
			r.cluster.edit(to, func(o *kube.Object) {
				o.Object["type"], o.Object["data"] = rootType, map[string]any{"token": "eA=="}
			})
		},
		"another source": func(r *rig) {
			r.adopt(Adopted)
			r.job.From.Name = "credential-globex"
			r.saveKey("globex")
		},
		"in another cluster": func(r *rig) {
			r.adopt(Adopted)
			r.cluster.add("namespaces", "{metadata: {name: kubermatic, uid: other}}")
			r.saveKey("globex")
		},
	} {
		t.Run(want, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.saveKey("acme")
				prepare(r)
				r.failOnWrites()
				r.adopt(Refused, want)
			})
		})
	}
}

func TestWhatAnOperatorCanOverride(t *testing.T) {
	withRig(t, func(r *rig) {
		r.serveClouds()
		r.template(controller, openStackSpec)
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML, "cacert": string(r.CA.PEM)})
		original := r.cluster.content(from)
		r.adopt(Refused, "pinned-ca", "cacert")
		r.adopter.RemoveCA = true
		r.adopt(Adopted)
		r.adopter.RemoveCA = false
		r.cluster.set(from, values{"clouds.yaml": cloudsYAML})
		r.adopt(Adopted)
		r.wantEqual(fmt.Sprint(keysOf(r.cluster.secret(from).data, nil)), "[clouds.yaml]")
		r.undo(Restored)
		r.wantEqual(r.cluster.content(from), original)
	})
	azure := fmt.Sprintf("{tenantID: %s, clientID: %s, subscriptionID: '4444'}", fakeoauth.TenantID, fakeoauth.ClientID)
	for check, spec := range map[string]string{
		"identity":  strings.Replace(azureSpec, "{}", azure, 1),
		"no-probe":  "endpoints: [https://api.cloud.test/v1], http: {auth: bearer}, rules: [{methods: [GET], paths: [/v1/servers]}]",
		"suspended": hetznerSpec + ", suspended: true",
	} {
		withRig(t, func(r *rig) {
			r.serveClouds()
			r.template(controller, spec)
			r.cluster.set(from, values{"clientSecret": fakeoauth.ClientSecret, "token": APIToken("acme")})
			r.adopt(Refused, "{"+check+" ")
			if slices.Contains(Ignorable, check) {
				r.adopter.Ignore = []string{check}
				r.adopt(Adopted, "ignored "+check)
			}
			if check == "identity" {
				r.undo(Restored, "keeps the CLIENT_ID elsewhere")
			}
		})
	}
}

func TestAnErrorThatQuotesTheSecret(t *testing.T) {
	withRig(t, func(r *rig) {
		key := r.saveKey("acme")
		r.around = func(what string, call func() error) error {
			if what == "write "+from.Name {
				return fmt.Errorf("a webhook denies %q in place of %q", r.placeholder()["SECRET_ACCESS_KEY"], key.Secret)
			}
			return call()
		}
		r.adopt(Failed, `denies "[hidden]" in place of "[hidden]"`)
	})
}
