package broker_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/credbroker/credbroker/broker"
	"github.com/credbroker/credbroker/client/azure"
	"github.com/credbroker/credbroker/internal/config"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

const (
	stackAudience = "https://management.adfs.stack.test/0a1b2c3d-0000-4000-8000-00000000000a"
	stackVault    = "https://vault.local.stack.test"
	onStack       = "endpoints: [management.local.stack.test, " + stackVault + "], azure: {audience: " + stackAudience + "/, "
)

func TestAzureStackAndSovereignClouds(t *testing.T) {
	block, _ := pem.Decode([]byte(fakeoauth.Certificate()))
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		t.Fatal(err)
	}
	pfx, err := pkcs12.Modern2023.Encode(fakeoauth.Key(), leaf, nil, "marker")
	if err != nil {
		t.Fatal(err)
	}
	bySecret := []string{"clientSecret", fakeoauth.ClientSecret}
	byCertificate := []string{"certificate", string(pfx), "password", "marker"}
	const adfs = onStack + "cloud: AzureStackCloud, authorityHost: https://adfs.stack.test/adfs/"
	for _, c := range []struct {
		rest                       string
		keys                       []string
		authority, resource, wants string
	}{
		{adfs, bySecret, "adfs.stack.test", stackAudience, stackAudience},
		{adfs, append(byCertificate, "tenantID", ""), "adfs.stack.test", stackAudience, stackAudience},
		{adfs, bySecret, "adfs.stack.test", stackVault, stackVault},
		{onStack + "authorityHost: adfs.stack.test, tenantID: ADFS", bySecret, "adfs.stack.test", stackAudience, stackAudience},
		{onStack, byCertificate, "login.microsoftonline.com", stackAudience, stackAudience},
		{
			"endpoints: [management.usgovcloudapi.net], azure: {cloud: AzureUSGovernmentCloud", bySecret,
			"login.microsoftonline.us", "https://management.core.usgovcloudapi.net/", "https://management.usgovcloudapi.net",
		},
		{
			"endpoints: [management.chinacloudapi.cn], azure: {cloud: AzureChinaCloud", bySecret,
			"login.chinacloudapi.cn", "https://management.core.chinacloudapi.cn/", "https://management.chinacloudapi.cn",
		},
	} {
		withBearer(t, fromSecret, c.rest, c.keys, func(t *testing.T, r bearerRig) {
			r.Serve("login.microsoftonline.us:443", r.clouds)
			onlyADFS := http.NewServeMux()
			onlyADFS.Handle("/adfs/", r.clouds)
			r.Serve("adfs.stack.test:443", onlyADFS)
			scope := policy.TokenRequestOptions{Scopes: []string{c.resource + "/.default"}}
			got, err := azure.NewCredential(r.acme, "acme").GetToken(t.Context(), scope)
			if err != nil || r.clouds.Grant(got.Token).What != c.wants {
				t.Errorf("%s: got a token for %q: %v %s", c.rest, r.clouds.Grant(got.Token).What, err, r.LastAudit().Detail)
			}
			isElsewhere := func(addr string) bool { return addr != Addr && addr != c.authority+":443" }
			if slices.ContainsFunc(r.Net.Dialled(), isElsewhere) {
				t.Errorf("%s: dialled %q", c.rest, r.Net.Dialled())
			}
		})
	}
}

func TestASlowAuthorityMints(t *testing.T) {
	rest, keys := onAzure+"authorityHost: slow.test", []string{"clientSecret", fakeoauth.ClientSecret}
	withBearer(t, fromSecret, rest, keys, func(t *testing.T, r bearerRig) {
		r.Serve("slow.test:443", http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			time.Sleep(4 * time.Second)
			r.clouds.ServeHTTP(w, req)
		}))
		Contains(t, r.grant(manager), "1h15m")
	})
}

func TestBadDocumentsOfAzureStack(t *testing.T) {
	r := New(t)
	for rest, want := range map[string]string{
		onStack + "cloud: AzureStackCloud":                    "needs spec.azure.authorityHost and audience",
		onStack + "authorityHost: https://a.test/tenant":      "or with the path /adfs",
		onAzure + "audience: 'https://a.test https://b.test'": "spec.azure.audience: must be one URI",
		"endpoints: [" + stackAudience + "], azure: {":        "put an audience in spec.azure.audience",
	} {
		var report config.Report
		r.Configure(bearerDocument(r, fromSecret, rest))
		broker.Check(r.Path("config"), "MACHINE_", &report)
		Contains(t, fmt.Sprint(report.Err()), want)
	}
}
