package gcp

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/endpoint"
	"github.com/credbroker/credbroker/internal/placeholder"
)

const (
	project   = "https://compute.googleapis.com/compute/v1/projects/acme"
	zone      = project + "/zones/europe-west3-a"
	instances = zone + "/instances"

	nodes, spare = "nodes@acme.iam.gserviceaccount.com", "spare@acme.iam.gserviceaccount.com"
	admin        = "admin@acme.iam.gserviceaccount.com"
	setting      = "spec.gcp.vmServiceAccounts"
)

// checked returns the body to send for a call such as "POST URL", and headers such as "Name: value".
func checked(t *testing.T, listed []string, call, body string, headers ...string) (string, error) {
	t.Helper()
	method, url, _ := strings.Cut(call, " ")
	target, err := endpoint.ParseTarget(url)
	if err != nil {
		t.Fatal(url, err)
	}
	header := http.Header{"Content-Type": {"application/json"}}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	sent, err := check(request{method, target, header, []byte(body)}, vmAccounts{listed, emailOf(acme)})
	return string(sent), err
}

func expectRefusal(t *testing.T, want, call, body string, headers ...string) {
	t.Helper()
	_, err := checked(t, []string{nodes, spare}, call, body, headers...)
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%s %.200s %q: got %v, want a refusal with %q", call, body, headers, err, want)
	}
	if _, found := placeholder.Find(fmt.Sprint(err)); found {
		t.Errorf("the refusal has a placeholder: %v", err)
	}
}

// attachments has every call that names a VM's account, with a place for the address.
var attachments = [][2]string{
	{"POST " + instances, `{"name": "a", "serviceAccounts": [{"email": %q, "scopes": ["s"]}]}`},
	{"POST " + instances + "/", `{"service_accounts": [{"scopes": [], "email": %q}]}`},
	{"POST " + instances, `{"\u0073erviceAccounts": [{"\u0065mail": %q}]}`},
	{"PUT " + instances + "/a", `{"serviceAccounts": [{"email": %q}]}`},
	{"POST " + instances + "/bulkInsert", `{"count": "2", "instanceProperties": {"serviceAccounts": [{"email": %q}]}}`},
	{"POST " + project + "/regions/r/instances/bulkInsert", `{"instance_properties": {"ServiceAccounts": [{"email": %q}]}}`},
	{"POST " + instances + "/a/setServiceAccount", `{"email": %q, "scopes": ["s"]}`},
	{"POST " + project + "/setDefaultServiceAccount", `{"email": %q}`},
	{"POST " + project + "/global/instanceTemplates", `{"properties": {"serviceAccounts": [{"email": %q}]}}`},
	{"POST " + project + "/global/machineImages", `{"sourceInstanceProperties": {"serviceAccounts": [{"email": %q}]}}`},
	{"POST " + zone + "/queuedResources", `{"a": [{"instanceProperties": {"serviceAccounts": [{"email": %q}]}}]}`},
	{"POST " + strings.Replace(instances, "/v1/", "/beta/", 1), `{"serviceAccounts": [{"email": %q}]}`},
	{"POST https://www.googleapis.com/compute/alpha/projects/acme/zones/z/instances", `{"serviceAccounts": [{"email": %q}]}`},
	{"POST https://proxy.test/google/compute/v1/projects/acme/zones/z/instances", `{"serviceAccounts": [{"email": %q}]}`},
}

func TestAVMGetsOnlyAListedAccount(t *testing.T) {
	for _, attachment := range attachments {
		call, form := attachment[0], attachment[1]
		for asked, want := range map[string]string{spare: spare, emailOf(acme): nodes} {
			sent, err := checked(t, []string{nodes, spare}, call, fmt.Sprintf(form, asked))
			if err != nil || sent != fmt.Sprintf(form, want) {
				t.Errorf("%s for %s: sent %s, %v", call, asked, sent, err)
			}
		}
		for _, asked := range []string{admin, "default", "1234567890", strings.ToUpper(nodes), emailOf(globex)} {
			expectRefusal(t, setting, call, fmt.Sprintf(form, asked))
		}
		if _, err := checked(t, nil, call, fmt.Sprintf(form, nodes)); err == nil {
			t.Errorf("%s: an account passes though none is listed", call)
		}
	}
}

func TestThePlaceholdersAccountIsDroppedAndNothingElseChanges(t *testing.T) {
	const form = "{\"z\": 1e400,\n \"serviceAccounts\" : [%s ],\t\"a\": \"\\u003c\\/ é\", \"id\": 12345678901234567890}\n"
	entry := ` { "scopes": ["s"], "email" : "` + emailOf(acme) + `" }`
	sent, err := checked(t, nil, "POST "+instances, fmt.Sprintf(form, entry))
	if err != nil || sent != fmt.Sprintf(form, "") {
		t.Errorf("sent %s, %v", sent, err)
	}
	_, err = checked(t, nil, "POST "+instances+"/a/setServiceAccount", entry)
	if err == nil || !strings.Contains(err.Error(), setting) {
		t.Errorf("setServiceAccount with no account to give: %v", err)
	}
}

func TestWhatCannotBeCheckedIsRefused(t *testing.T) {
	listed := `{"email": "` + nodes + `"}`
	group := zone + "/instanceGroupManagers"
	for _, c := range []struct{ call, body, header string }{
		{body: `{"serviceAccounts": [{"scopes": ["s"]}]}`},
		{body: `{"serviceAccounts": [{"email": null}]}`},
		{body: `{"serviceAccounts": [{"Email": "` + nodes + `"}]}`},
		{body: `{"serviceAccounts": [{"email": "` + admin + `", "email": "` + nodes + `"}]}`},
		{body: `{"serviceAccounts": [{"email": ["` + admin + `"]}]}`},
		{body: `{"serviceAccounts": [` + listed + `], "service_accounts": []}`},
		{body: `{"serviceAccounts": [` + listed + `, {"email": "default"}]}`},
		{body: `{"serviceAccounts": [[{"email": "default"}]]}`},
		{body: `{"serviceAccounts": {"email": "default"}}`},
		{body: `{"ſerviceAccounts": [{"email": "default"}]}`},
		{body: `{"labels": {"a": {"serviceAccounts": [{"email": "default"}]}}}`},
		{body: `{"labels": [{"serviceAccounts": [{"email": "default"}]}]}`},
		{body: `{"someNewServiceAccount": "` + admin + `"}`},
		{body: `{serviceAccounts: [{email: 'default'}]}`},
		{body: `{} {"serviceAccounts": [{"email": "default"}]}`},
		{body: `[{"serviceAccounts": [{"email": "default"}]}]`},
		{body: "{\"service\xffAccounts\": []}"},
		{body: `{"a":` + strings.Repeat("[", 40) + strings.Repeat("]", 40) + `}`},
		{body: `{}`, header: "Content-Type: application/x-www-form-urlencoded"},
		{body: `{}`, header: "Content-Type: application/json+protobuf"},
		{body: `{}`, header: "Content-Type: application/json; charset=utf-7"},
		{body: `{}`, header: "Content-Encoding: gzip"},

		{call: "POST " + instances + "/a/setServiceAccount", body: `{"scopes": ["s"]}`},
		{call: "PATCH " + zone + "/instanceSettings", body: `{"email": "` + admin + `"}`},
		{call: "GET " + instances, body: `{"serviceAccounts": [{"email": "default"}]}`},

		{body: `{"sourceMachineImage": "global/machineImages/a"}`},
		{call: "POST " + instances + "?sourceInstanceTemplate=a"},
		{call: "POST " + instances + "?source%5Fmachine_image=a"},
		{call: "POST " + instances + "/bulkInsert", body: `{"source_instance_template": "a"}`},
		{call: "POST " + project + "/global/instanceTemplates", body: `{"sourceInstance": "a"}`},
		{call: "POST " + project + "/global/machineImages?sourceInstance=a"},
		{call: "POST " + group, body: `{"versions": [{"instanceTemplate": "a"}]}`},
		{call: "POST " + group + "/a/resize?size=9"},
		{call: "POST " + group + "/a/createInstances"},
		{call: "PATCH " + project + "/regions/r/instanceGroupManagers/a", body: `{"targetSize": 9}`},
		{call: "POST " + zone + "/autoscalers"},

		{call: "POST " + instances + "?instanceResource.name=a"},
		{call: "POST " + instances + "?serviceAccounts=default"},
		{call: "POST " + instances + "/a/setServiceAccount?email=default"},
		{call: "POST https://compute.googleapis.com/batch/compute/v1"},
		{call: "POST https://www.googleapis.com/batch"},
		{call: "POST https://proxy.test/anything", header: "Content-Type: Multipart/Mixed; boundary=a"},
		{call: "POST https://compute.googleapis.com/$rpc/google.cloud.compute.v1.Instances/Insert"},
		{call: "POST https://compute.googleapis.com/v1/projects/acme/zones/z/instanceGroupManagers/a/resize"},
	} {
		expectRefusal(t, setting, cmp.Or(c.call, "POST "+instances), c.body, cmp.Or(c.header, "Accept: */*"))
	}
	for _, query := range []string{
		"$httpMethod=POST", "%24http_method=POST", "$req=%7B%7D", "$httpHeaders=a", "X-HTTP-Method-Override=POST",
		"access_token=a", "key=a",
	} {
		expectRefusal(t, "replaces", "GET "+instances+"?"+query, "")
	}
	expectRefusal(t, "semicolon", "POST "+instances+"?a=b;sourceInstanceTemplate=a", "")
	expectRefusal(t, "own host", "POST https://www.googleapis.com/deploymentmanager/v2/projects/acme/global/deployments", "")
}

func TestNoCallMakesOrShowsACredential(t *testing.T) {
	const account = "/v1/projects/-/serviceAccounts/" + admin
	for _, call := range []string{
		"POST https://iam.googleapis.com" + account + "/keys",
		"GET https://iam.googleapis.com" + account + "/keys/1",
		"POST https://iam.googleapis.com" + account + "/keys:upload",
		"POST https://iam.googleapis.com" + account + ":signJwt",
		"POST https://iam.googleapis.com" + account + "%3AsignBlob",
		"POST https://iam.googleapis.com" + account + ":setIamPolicy",
		"POST https://private.test" + account + ":generateAccessToken",
		"POST https://private.test" + account + ":generateIdToken",
		"POST https://iamcredentials.googleapis.com/v2/anything",
		"POST https://sts.googleapis.com/v1/introspect",
		"POST https://private.test/v1beta/token",
		"POST https://private.test/token",
		"POST https://www.googleapis.com/oauth2/v4/token",
		"POST https://storage.googleapis.com/storage/v1/projects/acme/hmacKeys?serviceAccountEmail=" + admin,
		"GET https://storage.googleapis.com/?Action=CreateAccessKey",
		"POST https://storage.googleapis.com/",
		"GET https://apikeys.googleapis.com/v2/projects/acme/locations/global/keys/a/keyString",
		"GET https://apikeys-vpc1.p.googleapis.com/v2/projects/acme/locations/global/keys/a/keyString",
		"POST " + instances + "/a/setIamPolicy",
		"PUT https://storage.googleapis.com/storage/v1/b/backups/iam",
	} {
		expectRefusal(t, "credential", call, "")
	}
	expectRefusal(t, "only Compute Engine", "POST https://www-vpc1.p.googleapis.com/deploymentmanager/v2/projects/acme", "")
}

func TestOrdinaryCallsPassUnchanged(t *testing.T) {
	for _, c := range [][2]string{
		{"GET " + instances + "?alt=json&filter=labels.machine_uid%3D1&prettyPrint=false&pageToken=a&$alt=json&$.xgafv=2"},
		{"GET " + zone + "/instanceGroupManagers/a"},
		{"POST " + zone + "/instanceGroupManagers/a/listManagedInstances"},
		{"POST " + zone + "/operations/a/wait"},
		{"DELETE " + instances + "/token"},
		{"POST " + instances + "/autoscalers/stop"},
		{"POST " + instances, `{"serviceAccounts": [], "sourceMachineImage": "", "labels": null}`},
		{"POST " + instances, `{"serviceAccounts": null, "labels": {"service_account": "a", "instance-template": "b"}}`},
		{"POST " + instances, `{"metadata": {"items": [{"key": "serviceAccounts", "value": "{\"email\": \"default\"}"}]}}`},
		{"POST " + instances + "/a/setServiceAccount", `{"email": null, "scopes": []}`},
		{"POST " + zone + "/disks", `{"diskEncryptionKey": {"kmsKeyServiceAccount": "` + admin + `"}}`},
		{"POST " + project + "/global/firewalls", `{"targetServiceAccounts": ["` + admin + `"]}`},
		{"GET https://iam.googleapis.com/v1/projects/acme/serviceAccounts/" + nodes},
		{"POST https://www.googleapis.com/upload/storage/v1/b/compute/o?uploadType=media", "no JSON"},
	} {
		sent, err := checked(t, nil, c[0], c[1])
		if err != nil || sent != c[1] {
			t.Errorf("%s %s: sent %s, %v", c[0], c[1], sent, err)
		}
	}
}
