package broker_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/credbroker/credbroker/internal/dev/throwaway"
	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakekeystone"
)

// withBundle returns the document with another caBundle.
func (o *openstack) withBundle(pem string) string {
	return strings.Replace(o.document(), fmt.Sprintf("%q", o.CA.PEM), fmt.Sprintf("%q", pem), 1)
}

// mountClouds writes the root as Cluster API has it.
func (o *openstack) mountClouds(line string, keysAndValues ...string) {
	clouds := fmt.Sprintf("clouds:\n  a:\n    auth: {auth_url: %s, username: %s, password: %q, project_name: %s}\n    %s\n",
		authURL, fakekeystone.Username, fakekeystone.Password, fakekeystone.Project, line)
	o.mount(append(keysAndValues, "clouds.yaml", clouds)...)
}

func TestARootsCAServesThatRootAlone(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.mountClouds("cacert: /etc/certs/cacert", "cacert", string(o.CA.PEM))
		o.Mount("secrets/cluster-acme/bare", map[string]string{
			"username": fakekeystone.Username, "password": fakekeystone.Password, "project": fakekeystone.Project,
		})
		bare := strings.NewReplacer("name: acme}", "name: bare}", "name: cloud}", "name: bare}").Replace(o.withBundle(""))
		o.Configure(o.withBundle("") + "---\n" + bare)
		o.Start()
		if body, reason := o.relay(http.MethodGet, authURL+"/regions"); reason != "" || !strings.Contains(body, "/regions") {
			t.Fatalf("got %q and %q", body, reason)
		}
		if _, err := o.As(Subject("acme")).Try("bare", novaURL); Reason(err) != fault.UpstreamUnavailable {
			t.Errorf("a root with no CA got %v", err)
		}

		time.Sleep(3 * time.Hour)
		o.expectCredentials(0) // The sweep trusts it too.
	})
}

func TestARootsCACountsOnlyWhileItIsThereAndTheDocumentHasNone(t *testing.T) {
	other := string(throwaway.NewCA().PEM)
	for name, change := range map[string]func(*openstack){
		"another CA": func(o *openstack) { o.mountClouds("", "cacert", other) },
		"no CA":      func(o *openstack) { o.mountClouds("") },
		"a caBundle": func(o *openstack) { o.Configure(o.withBundle(other)) },
	} {
		withOpenStack(t, func(t *testing.T, o *openstack) {
			o.mountClouds("", "cacert", string(o.CA.PEM))
			o.Configure(o.withBundle(""))
			o.Start()
			o.token(Subject("acme"))
			change(o)
			time.Sleep(2 * time.Second)
			if _, reason := o.relay(http.MethodGet, authURL+"/regions"); reason != fault.UpstreamUnavailable {
				t.Errorf("with %s, a relayed call got %q", name, reason)
			}
			Contains(t, o.probe().GetDetail(), "spec.caBundle")
		})
	}
}

func TestARootCannotTurnOffTheCheckOfACertificate(t *testing.T) {
	withOpenStack(t, func(t *testing.T, o *openstack) {
		o.mountClouds("verify: false")
		o.Configure(o.withBundle(""))
		o.Start()
		o.fails(fault.UpstreamUnavailable, "certificate", "spec.caBundle")
		Contains(t, fmt.Sprint(statusOf(t, o.Rig, "acme").GetWarnings()), "verify in line 4 of the key clouds.yaml", "spec.caBundle")
		o.configure()
		o.token(Subject("acme"))
	})
}

func TestAVariableCanHoldARootsCA(t *testing.T) {
	withOpenStack(t, func(_ *testing.T, o *openstack) {
		for name, value := range map[string]string{
			"USERNAME": fakekeystone.Username, "PASSWORD": fakekeystone.Password, "PROJECT_NAME": fakekeystone.Project,
			"CACERT": string(o.CA.PEM),
		} {
			o.Setenv("MACHINE_CLOUD_"+name, value)
		}
		o.Configure(strings.Replace(o.withBundle(""), "secretRef: {namespace: cluster-acme, name: cloud}", "envRef: {name: MACHINE_CLOUD}", 1))
		o.Start()
		o.token(Subject("acme"))
	})
}
