package rootform

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	awsconfig "github.com/aws/aws-sdk-go-v2/config"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/endpoint"
)

// wholeFiles has one file of each format.
var wholeFiles = []struct {
	provider, key, text string
	want                texts
}{
	{"aws", "credentials", profileFile, awsKey},
	{"openstack", "clouds.yaml", cloudsFile, inClouds},
	{"openstack", "cloud.conf", confFile, password},
	{"azure", "azure.json", azureFile, azureSecret},
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	lines := func(end string) func(string) string {
		return func(text string) string { return strings.ReplaceAll(text, "\n", end) }
	}
	for name, save := range map[string]func(string) string{
		"BOM":             func(text string) string { return "\ufeff" + text },
		"CRLF":            lines("\r\n"),
		"CR":              lines("\r"),
		"trailing spaces": lines("  \n"),
		"empty lines":     lines("\n\n"),
		"comments":        func(text string) string { return "# password = no\n" + lines(" # why\n# so\n")(text) },
		"no last newline": strings.TrimSpace,
		"UTF-16":          func(text string) string { return "\xff\xfe" + strings.Join(strings.Split(text, ""), "\x00") + "\x00" },
	} {
		for _, f := range wholeFiles {
			got, err := fieldsIn(f.provider, dataOf(texts{f.key: save(f.text)}), document())
			if err != nil || !maps.Equal(got, f.want) {
				t.Errorf("%s with %s: got %q and %v", f.key, name, got, err)
			}
		}
	}
}

func TestQuotingMeansWhatItDoesToTheRealReader(t *testing.T) {
	inConf := func(lines string) texts { return texts{"cloud.conf": "[global]\n" + lines} }
	inYAML := func(value string) texts {
		return texts{"clouds.yaml": "---\nx: &x shared\nclouds:\n a:\n  auth:\n   password: " + value + "\n---\n"}
	}
	for want, keys := range map[string]texts{
		`a#b;"c\`:    inConf(`password = "a#b;\"c\\" ; a comment`),
		"cut":        inConf("Password=cut#off"),
		"'quotes'":   inConf("password='quotes'"),
		" spaces ":   inConf(`password=" spaces "`),
		"last":       inConf("password=first\n[Other]\npassword=other\n[Global]\npassword=last"),
		"two lines":  inConf("password=two \\\nlines"),
		"[7k}2w-zt5": inConf("password=[7k}2w-zt5"),
		"007":        inYAML("007"),
		"1e3":        inYAML("1e3"),
		"yes":        inYAML("yes"),
		"a#b":        inYAML("a#b # c"),
		"it's":       inYAML("'it''s'"),
		`é"`:         inYAML(`"\u00e9\""`),
		"shared":     inYAML("*x"),
		"folded":     inYAML(">-\n     folded"),
		"":           inYAML("~"),
	} {
		if got, err := fieldsIn("openstack", dataOf(keys), document()); err != nil || got["PASSWORD"] != want {
			t.Errorf("%q: got %q and %v, want %q", keys, got, err, want)
		}
	}
}

func TestProfilesAreReadAsTheSDKReadsThem(t *testing.T) {
	const id = "aws_access_key_id=AKIAROOT\n"
	for _, text := range []string{
		profileFile,
		"ignored=1\n [ default ] ; why\n" + id + "AWS_Secret_Access_Key : a=b:c # why\n",
		"[default]\n" + id + "aws_secret_access_key=a#b;c\t; why\n",
		"[default]\n" + id + "aws_secret_access_key=#a\n",
		"[default]\n" + id + "aws_secret_access_key = \"a b\"\naws_session_token='c'",
		"[default]\n  " + id + "  aws_secret_access_key = indented ; why\n",
		"[default]\n" + id + "aws_secret_access_key=a\ns3 =\n  aws_secret_access_key = nested\n",
		"[default]\n" + id + "aws_secret_access_key=first\n[other]\naws_session_token=x\n[default]\n" + id + "aws_secret_access_key=last\n",
		"[default]\n" + id + "no setting\n;aws_session_token=x\naws_secret_access_key=\"half\n",
	} {
		path := filepath.Join(t.TempDir(), "credentials")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		profile, err := awsconfig.LoadSharedConfigProfile(t.Context(), "default", func(o *awsconfig.LoadSharedConfigOptions) {
			o.CredentialsFiles, o.ConfigFiles = []string{path}, []string{}
		})
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		doc := document()
		doc.Spec.RootEntry = "default"
		got, err := fieldsIn("aws", dataOf(texts{"credentials": text}), doc)
		want := profile.Credentials
		if err != nil || got["ACCESS_KEY_ID"] != want.AccessKeyID || got["SECRET_ACCESS_KEY"] != want.SecretAccessKey ||
			got["SESSION_TOKEN"] != want.SessionToken || want.SecretAccessKey == "" {
			t.Errorf("%q: got %q and %v, want %+v", text, got, err, want)
		}
	}
}

func privateCA(t *testing.T) string {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestNothingThatBearsOnALoginIsDropped(t *testing.T) {
	type spec = config.CredentialSpec
	profile := func(line string) texts { return texts{"credentials": profileFile + line} }
	cloud := func(line string) texts { return texts{"clouds.yaml": cloudsFile + "    " + line} }
	auth := func(line string) texts {
		return texts{"clouds.yaml": strings.Replace(cloudsFile, "username", line+"\n      username", 1)}
	}
	conf := func(line string) texts { return texts{"config": confFile + "[Global]\n" + line} }
	inAzure := func(pair string) texts {
		return texts{"azure.json": "{" + pair + `, "aadClientSecret": "` + marker + `"}`}
	}
	key := func(name, value string) texts { return texts{"password": marker, name: value} }
	large := azureFile + strings.Repeat(" ", fileLimit-len(azureFile))
	const elsewhere = "https://" + "root-marker.example"

	for _, c := range []struct {
		provider string
		keys     texts
		want     string
		// mend makes the document agree, if it can.
		mend func(*spec)
	}{
		{
			"aws", profile("role_arn = " + role + "2"), "role_arn in line 5 of the key credentials (an AWS credentials file)",
			func(s *spec) { s.AWS.AssumeRoles = []string{role + "2"} },
		},
		{
			"aws", profile("external_id = root-marker\nrole_arn = " + role), "spec.aws.externalID",
			func(s *spec) { s.AWS.ExternalID = "root-marker" },
		},
		{"aws", profile("endpoint_url = " + elsewhere), "endpoint_url", func(s *spec) { s.AWS.STSEndpoint = elsewhere + "/" }},
		{"aws", profile("source_profile = other"), "source_profile", nil},
		{"aws", profile("credential_process = /bin/root-marker"), "credential_process", nil},
		{"aws", profile("mfa_serial = x"), "mfa_serial", nil},
		{"aws", profile("sso_start_url = x"), "sso_start_url", nil},
		{"aws", with(profile(""), "config", "[profile default]\nrole_arn=x"), "role_arn in line 2 of the key config", nil},
		{"aws", texts{"roleARN": role, "workloadIdentityTokenFile": "/t", "config": "kind: A"}, "the key workloadIdentityTokenFile", nil},
		{"aws", texts{"assumeRoleARN": role + "2"}, "the key assumeRoleARN", func(s *spec) { s.AWS.RoleARN += "2" }},

		{
			"openstack", key("authURL", elsewhere), "the key authURL is not spec.openstack.authURL",
			func(s *spec) { s.OpenStack.AuthURL = elsewhere + ":443/v3/" },
		},
		{"openstack", key("OS_AUTH_URL", keystone+"/../x"), "OS_AUTH_URL", nil},
		{"openstack", key("authURL", strings.Replace(keystone, "https", "http", 1)), "authURL", nil},
		{"openstack", conf("auth-url=" + elsewhere), "auth-url in line 16 of the key config (a cloud.conf)", nil},
		{"openstack", cloud("identity_endpoint_override: " + elsewhere), "identity_endpoint_override", nil},
		{"openstack", key("clientCert", "a\nb"), "clientCert", nil},
		{"openstack", cloud("key: /etc/key.pem"), "key in line 11", nil},
		{"openstack", conf("cert-file=/a"), "cert-file", nil},
		{"openstack", conf("trustee-id=a"), "trustee-id", nil},
		{"openstack", conf("use-clouds"), "use-clouds", nil},
		{"openstack", auth("token: " + marker), "token in line 5", nil},
		{"openstack", texts{"token": marker}, "the key token is a Keystone token", nil},
		{"openstack", auth("client_secret: " + marker), "client_secret in line 5", nil},
		{"openstack", auth("Root-Marker: x"), "a setting in line 5", nil},
		{"openstack", texts{"clouds.yaml": "clouds: {a: {profile: vendor, auth: {password: p}}}"}, "profile", nil},
		{"openstack", texts{"clouds.yaml": cloudsFile, "cloud.conf": "[Global]\ncloud=other"}, "cloud in line 2", nil},
		{"openstack", key("OS_IDENTITY_API_VERSION", "2.0"), "must be 3", nil},

		{"azure", inAzure(`"cloud": "AzureChinaCloud"`), "spec.azure.cloud", func(s *spec) { s.Azure.Cloud = "AzureChinaCloud" }},
		{
			"azure",
			texts{"AZURE_CLOUD": "AzureChina"},
			"the key AZURE_CLOUD",
			func(s *spec) { s.Azure.AuthorityHost = "https://login.chinacloudapi.cn/" },
		},
		{"azure", inAzure(`"resourceManagerEndpoint": "` + elsewhere + `"`), "resourceManagerEndpoint in line 1", nil},
		{"azure", texts{"AZURE_AUTHORITY_HOST": elsewhere}, "AZURE_AUTHORITY_HOST", func(s *spec) { s.Azure.AuthorityHost = elsewhere }},
		{"azure", inAzure(`"useManagedIdentityExtension": true`), "useManagedIdentityExtension", nil},
		{"azure", inAzure(`"aadClientCertPath": "/a.pfx"`), "aadClientCertPath", nil},
		{"azure", inAzure(`"aadFederatedTokenFile": "/t"`), "aadFederatedTokenFile", nil},
		{"azure", inAzure(`"auxiliaryTokenProvider": {"vaultName": "v"}`), "auxiliaryTokenProvider", nil},
		{"azure", inAzure(`"networkResourceTenantID": "u"`), "second tenant", func(s *spec) { s.Azure.TenantID = "U" }},
		{"azure", inAzure(`"identitySystem": "adfs"`), "identitySystem", func(s *spec) { s.Azure.AuthorityHost = elsewhere + "/adfs" }},
		{"azure", inAzure(`"cloud": "AZURESTACKCLOUD"`), "spec.azure.cloud", func(s *spec) {
			s.Azure.Cloud, s.Azure.AuthorityHost = "AzureStackCloud", "https://login.microsoftonline.com"
		}},
		{
			"azure",
			texts{"AZURE_RESOURCE_MANAGER_AUDIENCE": elsewhere + "/a/"},
			"spec.azure.audience",
			func(s *spec) { s.Azure.Audience = elsewhere + "/a" },
		},
		{"azure", texts{"AUTH_MODE": "podidentity"}, "AUTH_MODE", nil},
		{"http", texts{"token": marker, "HCLOUD_ENDPOINT": elsewhere}, "HCLOUD_ENDPOINT", nil},

		// These cannot be read.
		{"aws", with(profile(""), "secretAccessKey", marker+"2"), "differ; keep one", nil},
		{"aws", texts{"credentials": "aws_secret_access_key=" + marker}, "has no profile", nil},
		{"aws", texts{"credentials": "[a]\naws_secret_access_key=" + marker + "\n  more"}, "indented line", nil},
		{"openstack", auth("password: another"), "differ; keep one", nil},
		{"openstack", auth("user_id: [root-marker]"), "is a list or a mapping", nil},
		{"openstack", auth("user_id: !root-marker"), "YAML tag", nil},
		{"openstack", auth("user_id: *root-marker"), "not valid YAML", nil},
		{"openstack", auth("user_id: |\n        " + marker), "line break", nil},
		{"openstack", texts{"clouds.yaml": "prod: {auth: {}}"}, "has no cloud under clouds", nil},
		{"openstack", texts{"clouds.yaml": cloudsFile + "---\n" + cloudsFile}, "several YAML documents", nil},
		{"openstack", conf(`password=root-marker\x`), "the key config, read as a cloud.conf, has bad syntax in line 16", nil},
		{"openstack", conf("user_id=root-marker"), "- and not _ in a name", nil},
		{"openstack", conf("user-id"), "has no = and no value", nil},
		{"openstack", conf(strings.Repeat("#", fileLimit)), "limit of 64 KiB", nil},
		{"openstack", conf(strings.Repeat("a=b\n", mostGlobals)), "limit of 1000 settings", nil},
		{"azure", texts{"azure.json": "{" + strings.Repeat("a,", 2*mostNodes) + "}"}, "limit", nil},
		{"azure", texts{"azure.json": large, "control-plane-azure.json": large, "worker-node-azure.json": large}, "128 KiB in all", nil},
		{"azure", texts{"azure.json": "// why\n" + azureFile}, "a comment with //", nil},
		{"azure", texts{"azure.json": keyFile64}, "if it is in base64", nil},
	} {
		doc := document()
		_, err := fieldsIn(c.provider, dataOf(c.keys), doc)
		if got := fmt.Sprint(err); !strings.Contains(got, c.want) || strings.Contains(strings.ToLower(got), "root-marker") {
			t.Errorf("got %s, want %q and no value", got, c.want)
		}
		if c.mend == nil {
			continue
		}
		c.mend(&doc.Spec)
		if _, err := fieldsIn(c.provider, dataOf(c.keys), doc); err != nil {
			t.Errorf("%s, with a document that agrees: %v", c.want, err)
		}
	}
}

func TestWhatAgreesWithTheDocumentPasses(t *testing.T) {
	doc := document()
	doc.Spec.OpenStack.AuthURL = "https://keystone.example/identity/v3"
	doc.Endpoints[0], _ = endpoint.Parse("https://management.azure.com/subscriptions/s")
	for provider, secrets := range map[string][]texts{
		"openstack": {
			{"authURL": "https://keystone.example/identity"},
			{"authURL": "HTTPS://Keystone.Example:443/identity/v3/\r\n"},
			{"clouds.yaml": "clouds: {a: {auth: {auth_url: 'https://keystone.example:443/identity/'}}}"},
		},
		"azure": {
			{"azure.json": `{"resourceManagerEndpoint": "https://management.azure.com/"}`},
			{"AZURE_RESOURCE_MANAGER_AUDIENCE": "https://management.core.windows.net/"},
		},
		"aws": {{"assumeRoleARN": "", "assumeRoleExternalID": "left-over"}},
	} {
		for _, keys := range secrets {
			if _, err := fieldsIn(provider, dataOf(keys), doc); err != nil {
				t.Errorf("%q: %v", keys, err)
			}
		}
	}
}

func TestARootsTrustIsUsedOrNamed(t *testing.T) {
	ca := privateCA(t)
	cloud := func(line string) texts { return texts{"clouds.yaml": cloudsFile + "    " + line} }
	for _, c := range []struct {
		provider    string
		keys        texts
		ca, warning string
	}{
		{"openstack", with(cloud("cacert: /etc/certs/cacert"), "cacert", ca), ca, ""},
		{"openstack", cloud("cacert: |\n      " + strings.ReplaceAll(ca, "\n", "\n      ")), ca, ""},
		{"openstack", texts{"caCert": "\ufeff" + strings.ReplaceAll(ca, "\n", " \r\n"), "insecure": "true"}, ca, ""},
		{"openstack", texts{"cloud.conf": "[Global]\nca-file=/ca.crt", "keystone-ca.crt": ca}, ca, ""},
		{"openstack", texts{"insecure": "false", "caCert": ""}, "", ""},
		{"openstack", texts{"caCert": ca[:100]}, "", "the key caCert holds no certificate"},
		{"openstack", cloud("cacert: /root-marker"), "", "cacert in line 11 of the key clouds.yaml"},
		{"openstack", texts{"insecure": "true"}, "", "the key insecure has no effect"},
		{"openstack", cloud("verify: false"), "", "spec.caBundle"},
		{"openstack", texts{"cloud.conf": "[Global]\ntls-insecure=true"}, "", "tls-insecure in line 2"},
		{"aws", texts{"credentials": profileFile + "ca_bundle = /root-marker"}, "", "ca_bundle in line 5"},
		{"http-basic", texts{"proxyURL": "https://root-marker.example"}, "", "the key proxyURL is not used"},
	} {
		doc := document()
		r, err := Read(c.provider, dataOf(c.keys), "")
		if err != nil || r.Check(doc) != nil {
			t.Fatalf("%q is refused: %v", c.keys, err)
		}
		got := strings.Join(r.Warnings(doc), "; ")
		if r.CA(doc) != c.ca || !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") || strings.Contains(got, "marker") {
			t.Errorf("%q has the CA %q, and the warning %q", c.keys, r.CA(doc), got)
		}
		doc.Spec.CABundle = "set"
		if r.CA(doc) != "" || strings.Contains(fmt.Sprint(r.Warnings(doc)), "caBundle") {
			t.Errorf("%q has, beside a caBundle, the CA %q and the warnings %q", c.keys, r.CA(doc), r.Warnings(doc))
		}
	}
}

func TestAKeyWithACommonNameMayHoldSomethingElse(t *testing.T) {
	for provider, keys := range map[string]texts{
		"aws":       {"secretAccessKey": marker, "credentials": "{}", "config": "a: b"},
		"openstack": {"password": marker, "config": "{}", "key": "k"},
		"azure":     {"clientSecret": marker, "cloud-config": "[Global]\na=b"},
		"http":      {"token": marker, "credentials": "two\nlines"},
	} {
		if got, err := fieldsIn(provider, dataOf(keys), document()); err != nil || len(got) != 1 {
			t.Errorf("%s: got %q and %v", provider, got, err)
		}
	}
}

func TestTheDocumentChoosesAnEntry(t *testing.T) {
	for _, c := range []struct{ provider, key, text, field string }{
		{"aws", "credentials", "[default]\naws_secret_access_key=1\n[b]\naws_secret_access_key=2\n", "SECRET_ACCESS_KEY"},
		{"openstack", "clouds.yaml", "clouds: {default: {auth: {password: 1}, verify: no}, b: {auth: {password: 2}}}", "PASSWORD"},
		{"openstack", "cloud.conf", "[Global \"default\"]\npassword=1\n[Global \"b\"]\npassword=2\n", "PASSWORD"},
	} {
		data, doc := dataOf(texts{c.key: c.text}), document()
		for entry, want := range map[string]string{
			"":  `s: "b", "default"; choose one with spec.rootEntry`,
			"c": `"c", only "b", "default"; correct spec.rootEntry`,
			"b": "map[" + c.field + ":2] <nil>",
		} {
			doc.Spec.RootEntry = entry
			if got := fmt.Sprintln(fieldsIn(c.provider, data, doc)); !strings.Contains(got, want) {
				t.Errorf("%s with %q: got %s, want %s", c.key, entry, got, want)
			}
		}
		if got := len(Secrets(c.provider, data)); got != 2 {
			t.Errorf("%s has %d secrets, want 2", c.key, got)
		}
	}
}

// BenchmarkRead has each format as it is written, and filled up to the limit with short lines.
func BenchmarkRead(b *testing.B) {
	for _, f := range wholeFiles {
		filler := map[string]string{"aws": "a=b\n", "openstack": "#\n", "azure": " \n"}[f.provider]
		if f.key == "cloud.conf" {
			filler = "a=b\n"
		}
		full := f.text + strings.Repeat(filler, (fileLimit-len(f.text))/len(filler))
		for size, text := range map[string]string{"usual": f.text, "full": full} {
			data := dataOf(texts{f.key: text})
			b.Run(f.key+"/"+size, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if _, err := Read(f.provider, data, ""); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
