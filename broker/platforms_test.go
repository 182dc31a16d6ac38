package broker_test

import (
	"encoding/base64"
	"encoding/json"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/kube/inject"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekube"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
	pb "github.com/credbroker/credbroker/proto/credbroker/v1"
)

const platformsDir = "../deploy/platforms"

// sampleRoots are named as each platform's page says. Kubermatic's has the name of the cluster's namespace.
var sampleRoots = map[string]string{"kubermatic": "cluster-x7k2m9q4zb", "gardener": "acme--cloud", "cluster-api": "acme.web-cloud"}

// sampleMetadata has a value for each label that a template's heading may ask for.
var sampleMetadata = map[string]string{
	"cluster-id": "x7k2m9q4zb", "api-port": "6443", "project": "acme", "account": "111122223333", "region": "eu-central-1",
	"tenant-id": "11111111-0000-4000-8000-000000000001", "client-id": "11111111-0000-4000-8000-000000000002",
}

// sampleSecrets returns a Secret as each platform has it for each cloud, as pairs of a key and a value.
func sampleSecrets() map[string][]string {
	const secret = "root-marker-0123456789"
	google := fakeoauth.ServiceAccount("https://oauth2.googleapis.com/token")
	azure := []string{
		"tenantID", sampleMetadata["tenant-id"], "clientID", sampleMetadata["client-id"], "clientSecret", secret,
		"subscriptionID", "11111111-0000-4000-8000-000000000003",
	}
	return map[string][]string{
		"kubermatic/anexia":       {"token", secret},
		"kubermatic/aws":          {"accessKeyId", "AKIASAMPLE", "secretAccessKey", secret},
		"kubermatic/azure":        azure,
		"kubermatic/digitalocean": {"token", secret},
		"kubermatic/gcp":          {"serviceAccount", base64.StdEncoding.EncodeToString([]byte(google))},
		"kubermatic/hetzner":      {"token", secret},
		"kubermatic/nutanix":      {"username", "ann", "password", secret, "csiUsername", "csi", "csiPassword", "another"},
		"kubermatic/vcd":          {"username", "", "password", "", "apiToken", secret, "organization", "shop", "vdc", "one"},
		"kubermatic/openstack": {
			"username", "ann", "password", secret, "domain", "Default", "project", "shop", "projectID", "",
			"applicationCredentialID", "", "applicationCredentialSecret", "", "token", "",
		},
		"kubermatic/vsphere": {
			"username", "ann", "password", secret, "infraManagementUserUsername", "bob", "infraManagementUserPassword", secret,
		},

		"gardener/aws":       {"accessKeyID", "AKIASAMPLE", "secretAccessKey", secret},
		"gardener/azure":     azure,
		"gardener/gcp":       {"serviceaccount.json", google},
		"gardener/openstack": {"username", "ann", "password", secret, "domainName", "Default", "tenantName", "shop"},

		"cluster-api/aws":          {"AccessKeyID", "AKIASAMPLE", "SecretAccessKey", secret},
		"cluster-api/azure":        {"clientSecret", secret},
		"cluster-api/digitalocean": {"credentials", secret},
		"cluster-api/gcp":          {"credentials", google},
		"cluster-api/vsphere":      {"username", "ann", "password", secret},
		"cluster-api/hetzner":      {"hcloud", secret},
		"cluster-api/openstack": {"clouds.yaml", "clouds: {shop: {auth: {auth_url: 'https://keystone.cloud.example/v3', " +
			"application_credential_id: ann, application_credential_secret: " + secret + "}}}"},
	}
}

// sampleNamespace returns where a target's pods run.
func sampleNamespace(platform, cloud string, target inject.Target) string {
	switch {
	case target.Name == "cluster-api-vsphere-csi":
		return "vmware-system-csi"
	case target.RunsIn == inject.TenantCluster:
		return "kube-system"
	case platform == "kubermatic" && target.RunsIn == inject.ControlPlane:
		return sampleRoots[platform]
	case platform == "kubermatic":
		return "kubermatic"
	case platform == "gardener" && target.RunsIn == inject.ControlPlane:
		return "shoot--acme--web"
	case platform == "gardener":
		return "extension-provider-" + cloud + "-xxxxx"
	}
	provider, _, _ := strings.Cut(target.ServiceAccount, "-")
	return strings.Replace(provider, "azureserviceoperator", "capz", 1) + "-system"
}

// canBeListed is false for the targets that the platforms' pages say no template serves.
func canBeListed(platform string, target inject.Target) bool {
	if target.RunsIn != inject.TenantCluster {
		return true
	}
	// A tenant's Issuer is only for CSI. A template yields one such Issuer, and a Gardener Secret serves many shoots.
	return target.Profile == profiles.CSI && platform != "gardener"
}

func TestShippedTemplates(t *testing.T) {
	secrets := sampleSecrets()
	files, err := filepath.Glob(platformsDir + "/*/*.yaml")
	if err != nil || len(files) != len(secrets) {
		t.Fatalf("there are %d templates and %d sample Secrets: %v", len(files), len(secrets), err)
	}
	for name, data := range secrets {
		t.Run(name, func(t *testing.T) {
			platform, cloud, _ := strings.Cut(name, "/")
			withCluster(t, func(t *testing.T, r *Rig, c *fakekube.Cluster) {
				spec := yieldSample(t, r, c, platform, cloud, data)
				checkCallers(t, platform, cloud, spec.Callers)
			})
		})
	}
}

// yieldSample gives the broker a platform's templates, and one root with only what its template's heading asks for.
func yieldSample(t *testing.T, r *Rig, c *fakekube.Cluster, platform, cloud string, data []string) config.CredentialSpec {
	t.Helper()
	read := func(name string) string {
		text, err := os.ReadFile(name)
		r.Must(err)
		return string(text)
	}
	files, err := filepath.Glob(filepath.Join(platformsDir, platform, "*.yaml"))
	r.Must(err)
	for _, file := range files {
		c.Apply(read(file))
	}
	// The Rig's Issuer has the name of the shipped one, and cannot judge a pod's labels.
	r.Write("config/base.yaml", "")
	access := strings.Split(read(platformsDir+"/access.yaml"), "---\n")
	c.Apply(access[0] + "---\n" + access[2])

	template := read(filepath.Join(platformsDir, platform, cloud+".yaml"))
	given, annotations := map[string]string{"platform": platform, "cloud": cloud}, map[string]string{}
	for label, value := range sampleMetadata {
		if strings.Contains(template, "#   label "+label+" ") {
			given[label] = value
		}
	}
	if strings.Contains(template, "#   annotation jwks ") {
		annotations["jwks"] = string(throwaway.JWKS(r.Issuer))
	}
	encoded := map[string][]byte{}
	for pair := range slices.Chunk(data, 2) {
		encoded[pair[0]] = []byte(pair[1])
	}
	secret, err := json.Marshal(map[string]any{
		"apiVersion": "v1", "kind": "Secret", "type": SecretType, "data": encoded,
		"metadata": map[string]any{"name": sampleRoots[platform], "namespace": "credbroker-roots", "labels": given, "annotations": annotations},
	})
	r.Must(err)
	c.Apply(string(secret))

	r.Start()
	settleCluster()
	wantCondition(t, c, config.TemplateKind, platform+"-"+cloud, "Yielded", "True", "1 good, 0 bad")
	admin := r.WithToken(c.Token("system:serviceaccount:credbroker:admin", nil))
	status, err := admin.Status(t.Context(), &pb.StatusRequest{})
	r.Must(err)
	for _, credential := range status.GetCredentials() {
		for _, warning := range credential.GetWarnings() {
			// Kubermatic's page explains this one.
			if platform != "kubermatic" || !strings.Contains(warning, "https://iam.amazonaws.com lets a session") {
				t.Errorf("the broker warns: %s", warning)
			}
		}
	}
	_, err = admin.GetPlaceholder(t.Context(), &pb.GetPlaceholderRequest{Ref: Ref(sampleRoots[platform])})
	r.Must(err)
	shown, err := admin.ShowCredential(t.Context(), &pb.ShowCredentialRequest{Ref: Ref(sampleRoots[platform])})
	r.Must(err)
	var document struct{ Spec config.CredentialSpec }
	r.Must(yaml.Unmarshal([]byte(shown.GetDocument()), &document))
	return document.Spec
}

// checkCallers wants each target to have its own profile and no other, and each caller to be a target.
func checkCallers(t *testing.T, platform, cloud string, callers []config.Caller) {
	t.Helper()
	targets, err := inject.BuiltIn(platform)
	if err != nil {
		t.Fatal(err)
	}
	isTarget := make([]bool, len(callers))
	for _, target := range targets {
		callsCloud := len(target.Clouds) == 0 || slices.Contains(target.Clouds, cloud)
		if !callsCloud || target.Optional || !canBeListed(platform, target) {
			continue
		}
		issuer := "platform"
		if target.RunsIn == inject.TenantCluster {
			issuer = sampleRoots[platform]
		}
		subject := "system:serviceaccount:" + sampleNamespace(platform, cloud, target) + ":" + target.ServiceAccount
		var got []string
		for i, caller := range callers {
			hasSubject, _ := path.Match(caller.Subject, subject) // A subject has no other pattern than *.
			hasLabels := labels.SelectorFromSet(labels.Set(caller.WantedPodLabels())).Matches(labels.Set(target.PodLabels))
			if caller.Issuer == issuer && hasSubject && hasLabels {
				got, isTarget[i] = append(got, caller.Profile), true
			}
		}
		if !slices.Equal(got, []string{target.Profile}) {
			t.Errorf("the target %s has the profiles %q, want %s", target.Name, got, target.Profile)
		}
	}
	for i, caller := range callers {
		if !isTarget[i] {
			t.Errorf("the caller %s is no target, so it would get no agent", caller.Subject)
		}
		if strings.HasSuffix(caller.Subject, ":default") && len(caller.WantedPodLabels()) == 0 {
			t.Errorf("the caller %s needs podLabels, since other pods have that account", caller.Subject)
		}
	}
}
