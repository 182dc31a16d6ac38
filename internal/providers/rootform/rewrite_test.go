package rootform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/credbroker/credbroker/internal/testing/seeded"
)

const stand = "placeholder-secret"

// placeholderFor has the fields that 'credctl placeholder' gives, except that an application credential is by id.
func placeholderFor(provider string, root texts) texts {
	switch {
	case provider == "aws":
		return texts{"ACCESS_KEY_ID": "AKIAPLACE", "SECRET_ACCESS_KEY": stand}
	case provider == "azure":
		return texts{"CLIENT_ID": "0a-place", "CLIENT_SECRET": stand, "TENANT_ID": "t", "SUBSCRIPTION_ID": "s"}
	case provider == "gcp":
		return texts{"SERVICE_ACCOUNT": `{"type": "service_account", "private_key": "` + stand + `"}`}
	case root["INFRA_PASSWORD"] != "":
		return texts{"USERNAME": "place", "PASSWORD": stand, "INFRA_USERNAME": "infra", "INFRA_PASSWORD": stand + "-2"}
	case provider == "http":
		return texts{"TOKEN": stand}
	case provider == "kubevirt":
		return texts{"KUBECONFIG": `users: [{user: {token: ` + stand + `}}]`}
	case provider == "scaleway":
		return texts{"ACCESS_KEY": "place", "SECRET_KEY": stand}
	case root["API_TOKEN"] != "":
		return texts{"API_TOKEN": stand}
	case root["APPLICATION_CREDENTIAL_SECRET"] != "":
		return texts{"APPLICATION_CREDENTIAL_ID": "1e5", "APPLICATION_CREDENTIAL_SECRET": stand}
	default:
		return texts{"USERNAME": "place", "PASSWORD": stand}
	}
}

func TestEveryFormTakesAPlaceholder(t *testing.T) {
	for _, f := range forms {
		t.Run(f.provider+"/"+f.name, func(t *testing.T) {
			data, placeholder := dataOf(f.data), placeholderFor(f.provider, f.want)
			result, unwritten, err := Rewrite(f.provider, data, "", placeholder)
			if err != nil {
				t.Fatal(err)
			}
			if !maps.EqualFunc(data, dataOf(f.data), bytes.Equal) {
				t.Error("the caller's data has changed")
			}
			want := maps.Clone(f.want)
			for _, name := range []string{"SESSION_TOKEN", "APPLICATION_CREDENTIAL_NAME", "CLIENT_CERTIFICATE", "CLIENT_CERTIFICATE_PASSWORD"} {
				delete(want, name)
			}
			maps.Copy(want, placeholder)
			var elsewhere []string
			if f.provider == "azure" && f.want["CLIENT_ID"] == "" {
				want, elsewhere = texts{"CLIENT_SECRET": stand}, []string{"CLIENT_ID"}
			}
			if got, err := fieldsIn(f.provider, result, document()); err != nil || !maps.Equal(got, want) || !slices.Equal(unwritten, elsewhere) {
				t.Errorf("got %q, %v and %q, want %q", got, err, unwritten, want)
			}
			if text := fmt.Sprintf("%s", result); strings.Contains(text, "marker") || len(result) != len(data) {
				t.Errorf("got %s", text)
			}
			if again, _, err := Rewrite(f.provider, result, "", placeholder); err != nil || !maps.EqualFunc(again, result, bytes.Equal) {
				t.Errorf("a second time, got %q and %v", again, err)
			}
		})
	}
}

func TestAPlaceholderOfAnotherKindIsWrittenInTheSameStyle(t *testing.T) {
	placeholder := placeholderFor("openstack", byName)
	for _, c := range []struct{ before, after texts }{
		{
			texts{"applicationCredentialName": "ci", "applicationCredentialSecret": marker},
			texts{"applicationCredentialID": "1e5", "applicationCredentialSecret": stand},
		},
		{
			texts{"OS_APPLICATION_CREDENTIAL_NAME": "ci", "OS_APPLICATION_CREDENTIAL_SECRET": marker},
			texts{"OS_APPLICATION_CREDENTIAL_ID": "1e5", "OS_APPLICATION_CREDENTIAL_SECRET": stand},
		},
		{
			texts{"cloud.conf": "[Global]\napplication-credential-name = ci\napplication-credential-secret = a"},
			texts{"cloud.conf": "[Global]\napplication-credential-id = \"1e5\"\napplication-credential-secret = " + stand},
		},
		{
			texts{"clouds.yaml": `clouds: {é: {auth: {"application_credential_name": ci, application_credential_secret: &s !!str a}}}`},
			texts{"clouds.yaml": `clouds: {é: {auth: {"application_credential_id": "1e5", application_credential_secret: &s !!str ` + stand + "}}}"},
		},
		{
			texts{"clouds.yaml": "clouds:\n a:\n  auth:\n   application_credential_id:\n   application_credential_name: 'ci'\n   application_credential_secret: >-\n    a\n"},
			texts{"clouds.yaml": "clouds:\n a:\n  auth:\n   application_credential_id: \"1e5\"\n   application_credential_name: ''\n   application_credential_secret: >-\n    " + stand + "\n"},
		},
	} {
		got, _, err := Rewrite("openstack", dataOf(c.before), "", placeholder)
		if err != nil || !maps.EqualFunc(got, dataOf(c.after), bytes.Equal) {
			t.Errorf("got %q and %v, want %q", got, err, c.after)
		}
	}
}

func TestRewritingRefusesWhatWouldBeWrong(t *testing.T) {
	const other = "  other:\n    auth: "
	anchored := strings.Replace(cloudsFile, "username: ann", "username: &u ann", 1)
	for want, keys := range map[string]texts{
		"the key userData would still":                  {"clouds.yaml": cloudsFile, "userData": "pw=" + marker},
		"the key copy would still":                      {"clouds.yaml": cloudsFile, "copy": keyFile64},
		"the key clouds.yaml would still":               {"clouds.yaml": cloudsFile + "# was " + marker},
		"password in line 12":                           {"clouds.yaml": cloudsFile + other + "{password: " + marker + "}"},
		"other settings would change too":               {"clouds.yaml": anchored + other + "{username: *u}"},
		"cannot be replaced as it is written":           {"clouds.yaml": strings.Replace(cloudsFile, marker, "two\n        lines", 1)},
		"no place for the placeholder's PASSWORD":       {"applicationCredentialSecret": marker},
		"it is UTF-16":                                  {"cloud.conf": "\xff\xfe" + strings.Join(strings.Split(confFile, ""), "\x00") + "\x00"},
		"cannot take a placeholder: it repeats its set": {"cloud.conf": "[Global]\n" + strings.Repeat("password=a\n", 101)},
	} {
		_, _, err := Rewrite("openstack", dataOf(keys), "prod", placeholderFor("openstack", password))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "marker") || strings.Contains(got, stand) {
			t.Errorf("got %s, want %q and no value", got, want)
		}
	}
	for _, placeholder := range []texts{nil, {"USERNAME": "place"}, {"PASSWORD": ""}, {"PASSWORD": stand, "CLIENT_ID": "c"}} {
		if _, _, err := Rewrite("openstack", dataOf(texts{"clouds.yaml": cloudsFile}), "", placeholder); err == nil {
			t.Errorf("the placeholder %q was written", placeholder)
		}
	}
}

// A layout is how one format writes a file with a name and a secret.
type layout struct {
	provider, key, identity, secret string
	lines                           []string // NAME and SECRET stand for the values, and ¦ for any spaces.
	quotes                          []func(string) string
	alphabet                        string
}

func inJSON(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return strings.TrimSpace(out.String())
}

func inSingleQuotes(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

const anyText = `[a-z0-9 #;:='"\\é{}&*,/-]`

var layouts = []layout{
	{
		"aws", "credentials", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY",
		[]string{"[other]", "aws_secret_access_key=kept", "¦[¦a¦]", "aws_access_key_id¦=¦NAME", "region=é", "Aws_Secret_Access_Key¦:¦SECRET"},
		[]func(string) string{asItIs, inJSON, inSingleQuotes},
		`[a-z0-9/+=#;:]`,
	},
	{
		"openstack", "cloud.conf", "USERNAME", "PASSWORD",
		[]string{`[Global "other"]`, "password=kept", `¦[Global "a"]`, "¦Username¦=¦NAME", "¦password¦=¦SECRET", "[Route]", "password=é"},
		[]func(string) string{inJSON},
		anyText,
	},
	{
		"openstack", "clouds.yaml", "USERNAME", "PASSWORD",
		[]string{"clouds:", " other: {auth: {password: kept}}", " a:", "  auth:", "   password¦: ¦SECRET", "   username: ¦&u NAME", "  region_name: é"},
		[]func(string) string{inJSON, inSingleQuotes},
		anyText,
	},
	{
		"azure", "azure.json", "CLIENT_ID", "CLIENT_SECRET",
		[]string{"{", `¦"location": "é😀",¦"aadClientId"¦:¦NAME,¦"aadClientSecret":¦SECRET¦`, "}"},
		[]func(string) string{inJSON},
		anyText,
	},
}

// The result must be the very file that the same hand would have written with the placeholder.
func TestRewritingChangesOnlyTheValues(t *testing.T) {
	seeded.Fewer(t, 600)
	rapid.Check(t, func(t *rapid.T) {
		l := rapid.SampledFrom(layouts).Draw(t, "layout")
		file := rapid.SampledFrom([]string{"", "\ufeff", "# first\n"}).Draw(t, "start")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r"}).Draw(t, "line end")
		for i, line := range l.lines {
			for strings.Contains(line, "¦") {
				line = strings.Replace(line, "¦", rapid.StringMatching(` {0,2}`).Draw(t, "spaces"), 1)
			}
			file += line + rapid.SampledFrom([]string{"", " ", " # é", end}).Draw(t, "after")
			if i < len(l.lines)-1 || rapid.Bool().Draw(t, "last line end") {
				file += end
			}
		}
		quote := rapid.SampledFrom(l.quotes).Draw(t, "quote")
		filled := func(start string) (texts, Data) {
			value := rapid.StringMatching(start + l.alphabet + `{6,12}z`)
			name, secret := value.Draw(t, "name"), value.Draw(t, "secret")
			text := strings.NewReplacer("NAME", quote(name), "SECRET", quote(secret)).Replace(file)
			return texts{l.identity: name, l.secret: secret}, dataOf(texts{l.key: text, "note": "kept"})
		}
		root, before := filled("r")
		placeholder, after := filled("p")
		doc := document()
		doc.Spec.RootEntry = "a"
		if got, err := fieldsIn(l.provider, before, doc); err != nil || !maps.Equal(got, root) {
			t.Fatalf("read %q and %v from %q", got, err, before)
		}
		if got, _, err := Rewrite(l.provider, before, "a", placeholder); err != nil || !maps.EqualFunc(got, after, bytes.Equal) {
			t.Fatalf("got %q and %v, want %q", got, err, after)
		}
	})
}

// fuzzFile reads and rewrites any text as one kind of file.
func fuzzFile(f *testing.F, provider, key string, seeds ...string) {
	f.Helper()
	for _, seed := range seeds {
		f.Add([]byte(seed))
		f.Add([]byte("\ufeff" + strings.ReplaceAll(seed, "\n", " # a\r\n")))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		data := Data{key: text}
		Recognize(data)
		Secrets(provider, data)
		root, _ := fieldsIn(provider, data, document())
		placeholder := placeholderFor(provider, root)
		result, unwritten, err := Rewrite(provider, data, "", placeholder)
		if err != nil {
			return
		}
		for _, value := range Secrets(provider, result) {
			if !strings.Contains(value.Reveal(), stand) {
				t.Errorf("%q still has a secret", result)
			}
		}
		got, _ := fieldsIn(provider, result, document())
		for name, want := range placeholder {
			isNeeded := vocabularyOf(provider).termOf(name, false).isIdentity || strings.Contains(want, stand)
			if isNeeded && got[name] != want && !slices.Contains(unwritten, name) {
				t.Errorf("%q has %q for %s", result, got[name], name)
			}
		}
	})
}

func FuzzAWSProfiles(f *testing.F) {
	fuzzFile(f, "aws", "credentials", profileFile, profileFile+"aws_session_token='a'\ns3=\n a=b")
}

func FuzzCloudConf(f *testing.F) {
	fuzzFile(f, "openstack", "cloud.conf", confFile, "[Global \"a\"]\npassword=a\\\n\"b\\t\"\\\"\nuse-clouds")
}

func FuzzCloudsYAML(f *testing.F) {
	fuzzFile(f, "openstack", "clouds.yaml", cloudsFile, "x: &x {password: 'a'}\nclouds: {a: {auth: {<<: *x, username: }}}")
}

func FuzzAzureJSON(f *testing.F) {
	fuzzFile(f, "azure", "azure.json", azureFile, "aadClientSecret: |-\n  a\n", `{"a": "\/", "aadClientSecret": "\u0041"}`)
}
