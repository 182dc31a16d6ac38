package broker_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/credbroker/credbroker/internal/fault"
	. "github.com/credbroker/credbroker/internal/testing/brokertest"
	"github.com/credbroker/credbroker/internal/testing/fakeazure"
	"github.com/credbroker/credbroker/internal/testing/fakeoauth"
)

// withBearerProfiles has a caller for each profile, and one handler for all the hosts of Azure and Google.
func withBearerProfiles(t *testing.T, rest string, cloud http.Handler, test func(*testing.T, *Rig)) {
	t.Helper()
	bubble(t, func(t *testing.T, r *Rig) {
		for _, host := range []string{"login.microsoftonline.com", "management.azure.com", "compute.googleapis.com"} {
			r.Serve(host+":443", cloud)
		}
		r.Serve("oauth2.googleapis.com:443", &fakeoauth.Clouds{})
		r.Mount("secrets/cluster-acme/cloud", map[string]string{
			"tenantID": fakeoauth.TenantID, "clientID": fakeoauth.ClientID, "clientSecret": fakeoauth.ClientSecret,
			"subscriptionID": fakeazure.Subscription, "serviceAccount": fakeoauth.ServiceAccount(googleTokenURL),
		})
		document := bearerDocument(r, fromSecret, rest)
		r.Configure(strings.Replace(document, "callers: [", "callers: ["+callerForEachProfile(), 1))
		test(t, r.Start())
	})
}

func TestGoogleProfiles(t *testing.T) {
	const (
		project, machines = "/compute/v1/projects/acme", "machine-controller platform"
		zone, region      = project + "/zones/europe-west3-a", project + "/regions/europe-west3"
	)
	var table []cloudCall
	for _, c := range [][2]string{
		{"GET " + zone + "/instances/a", everyProfile},
		{"GET /compute/beta/projects/acme/zones/europe-west3-a/instances/a", everyProfile},
		{"POST " + zone + "/operations/operation-1/wait", everyProfile},
		{"POST " + zone + "/instances", machines},
		{"DELETE " + zone + "/instances/a", machines},
		{"POST " + zone + "/instances/bulkInsert", ""},
		{"POST " + zone + "/instances/a/setMetadata", ""},
		{"GET " + zone + "/instances/a/serialPort", ""},
		{"GET " + zone + "/instances/a:verb", ""},
		{"POST " + project + "/setCommonInstanceMetadata", ""},
		{"POST " + zone + "/instances/a/attachDisk", "csi"},
		{"PATCH " + region + "/disks/a", "csi"},
		{"POST " + region + "/targetPools/a/addInstance", "cloud-controller"},
		{"PATCH " + project + "/global/firewalls/a", "cloud-controller platform"},
		{"DELETE " + project + "/global/networks/a", "platform"},
	} {
		request := strings.Replace(c[0], " ", " "+compute, 1) + "?alt=json&prettyPrint=false"
		table = append(table, cloudCall{request, c[0], c[1]})
	}
	table = append(table, cloudCall{
		"GET " + compute + "/compute/v1/projects/example.com:acme/zones/z/instances",
		"GET /compute/v1/projects/example.com%3Aacme/zones/z/instances", everyProfile,
	})
	withBearerProfiles(t, onGoogle, http.NotFoundHandler(), func(t *testing.T, r *Rig) {
		checkCloudCalls(t, r, "acme", table)
	})
}

// armURL returns the URL of a resource in the stand-in's group, for a path such as Compute/disks/a.
func armURL(path string) string {
	return manager + fakeazure.ID(fakeazure.Subscription, "Microsoft."+path) + "?api-version=2024-11-01"
}

const (
	dataDisks  = `"storageProfile":{"dataDisks":[{"createOption":"Attach","lun":0,"managedDisk":{"id":"d"}}]}`
	inLocation = `"location":"` + fakeazure.Location + `"`
	// attachDisk is the body with which the CSI driver attaches a disk.
	attachDisk = `{` + inLocation + `,"properties":{` + dataDisks + `}}`
)

func TestAzureProfiles(t *testing.T) {
	const machines = "machine-controller platform"
	var table []cloudCall
	for _, c := range [][3]string{
		{"GET Compute/virtualMachines/a", "Compute/virtualMachines/read", everyProfile},
		{"DELETE Compute/virtualMachines/a", "Compute/virtualMachines/delete", machines},
		{"PUT Compute/virtualMachines/a", "Compute/virtualMachines/write", machines},
		{"PUT Compute/virtualMachines/a/extensions/b", "Compute/virtualMachines/extensions/write", machines},
		{"POST Compute/virtualMachines/a/reimage", "Compute/virtualMachines/reimage/action", ""},
		{
			"POST Compute/virtualMachines/a/attachDetachDataDisks",
			"Compute/virtualMachines/attachDetachDataDisks/action", "csi",
		},
		{"PUT Compute/virtualMachineScaleSets/a", "Compute/virtualMachineScaleSets/write", "platform"},
		{"POST Compute/virtualMachineScaleSets/a/delete", "Compute/virtualMachineScaleSets/delete/action", ""},
		{
			"PUT Compute/virtualMachineScaleSets/a/virtualMachines/0",
			"Compute/virtualMachineScaleSets/virtualMachines/write", "",
		},
		{"PATCH Compute/disks/a", "Compute/disks/write", "machine-controller csi platform"},
		{"PUT Compute/snapshots/a", "Compute/snapshots/write", "csi"},
		{"PUT Network/loadBalancers/a", "Network/loadBalancers/write", "cloud-controller platform"},
		{"PUT Network/dnsZones/example.com/TXT/a", "Network/dnsZones/TXT/write", "platform"},
	} {
		method, path, _ := strings.Cut(c[0], " ")
		table = append(table, cloudCall{method + " " + armURL(path) + ` {"sku": {"capacity": 9}}`, "Microsoft." + c[1], c[2]})
	}
	withBearerProfiles(t, onAzure, fakeazure.New(), func(t *testing.T, r *Rig) { checkCloudCalls(t, r, "acme", table) })
}

func TestAzureSendsOnlyTheAllowedPartOfAWrite(t *testing.T) {
	const (
		vm, set, member = "virtualMachines/a", "virtualMachineScaleSets/a", "virtualMachineScaleSets/a/virtualMachines/0"
		onlyDisks       = `{"properties":{` + dataDisks + `}}`
		interfaces      = `"networkProfileConfiguration":{"networkInterfaceConfigurations":[]}`
		setInterfaces   = `"networkProfile":{"networkInterfaceConfigurations":[]}`
	)
	cloud, sent := fakeazure.New(), &Sink{}
	recording := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Host != strings.TrimPrefix(manager, "https://") {
			cloud.ServeHTTP(w, req)
			return
		}
		body, _ := io.ReadAll(req.Body)
		_, _ = fmt.Fprintf(sent, "%s %s", req.Method, body)
	})
	withBearerProfiles(t, onAzure, recording, func(t *testing.T, r *Rig) {
		// want is what ARM gets, or else the reason of the refusal.
		for _, c := range []struct{ profile, resource, body, want string }{
			{"csi", vm, attachDisk, "PATCH " + onlyDisks},
			{"csi", "VIRTUALMACHINES/a/", attachDisk, "PATCH " + onlyDisks},
			{"csi", vm, `{}`, "PATCH {}"},
			{"csi", vm, `{"identity":{},"properties":{"userData":"",` + dataDisks + `}}`, "PATCH " + onlyDisks},
			{"csi", member, `{"properties":{` + dataDisks + `,` + interfaces + `}}`, "PUT " + onlyDisks},
			{"machine-controller", vm, attachDisk, "PUT " + attachDisk},
			{
				"cloud-controller", member, `{"etag":"1",` + inLocation + `,"properties":{` + dataDisks + `,` + interfaces + `}}`,
				`PUT {` + inLocation + `,"properties":{` + interfaces + `}}`,
			},
			{
				"cloud-controller", set,
				`{"sku":{"capacity":0},"properties":{"virtualMachineProfile":{"osProfile":{},` + setInterfaces + `}}}`,
				`PUT {"properties":{"virtualMachineProfile":{` + setInterfaces + `}}}`,
			},
			{"cloud-controller", vm, attachDisk, string(fault.RequestNotAllowed)},
			{"csi", set, attachDisk, string(fault.RequestNotAllowed)},
			{"csi", vm, `{"properties":{"storageProfile":{"osDisk":{}}}}`, string(fault.RequestNotAllowed)},
			{"csi", vm, `{"Properties":{` + dataDisks + `}}`, string(fault.InvalidRequest)},
			{"csi", vm, `{"properties":{` + dataDisks + `,` + dataDisks + `}}`, string(fault.InvalidRequest)},
			{"csi", vm, attachDisk + `{}`, string(fault.InvalidRequest)},
			{"csi", vm, `[]`, string(fault.InvalidRequest)},
			{"csi", vm, ``, string(fault.InvalidRequest)},
			{"csi", vm + "/dataDisks/b", attachDisk, string(fault.InvalidRequest)},
		} {
			before := sent.String()
			err := relayAs(r, c.profile, "acme", "PUT "+armURL("Compute/"+c.resource)+" "+c.body)
			if got := cmp.Or(strings.TrimPrefix(sent.String(), before), string(reasonOf(err))); got != c.want {
				t.Errorf("%s writes %s to %s: got %s (%v), want %s", c.profile, c.body, c.resource, got, err, c.want)
			}
		}
	})
}

func TestAzureCSIAttachesADiskAndMakesNoVM(t *testing.T) {
	network := fakeazure.ID(fakeazure.Subscription, "Microsoft.Network/")
	wholeVM := func(admin, more string) string {
		return fmt.Sprintf(` {%s, "properties": {"hardwareProfile": {"vmSize": %q}, "osProfile": {"adminUsername": %q},
			"networkProfile": {"networkInterfaces": [{"id": "%snetworkInterfaces/a"}]}%s}}`,
			inLocation, fakeazure.VMSize, admin, network, more)
	}
	cloud := fakeazure.New()
	withBearerProfiles(t, onAzure, cloud, func(t *testing.T, r *Rig) {
		vm := armURL("Compute/virtualMachines/a")
		r.Must(relayAs(r, "machine-controller", "acme", fmt.Sprintf(`PUT %s {%s, "properties": {"ipConfigurations":
			[{"name": "a", "properties": {"subnet": {"id": "%svirtualNetworks/nodes/subnets/nodes"}}}]}}`,
			armURL("Network/networkInterfaces/a"), inLocation, network)))
		r.Must(relayAs(r, "csi", "acme", "PUT "+vm+wholeVM("intruder", ","+dataDisks)))
		if cloud.Count("virtualMachines") != 0 {
			t.Fatal("the CSI driver has made a VM")
		}

		r.Must(relayAs(r, "machine-controller", "acme", "PUT "+vm+wholeVM("owner", "")))
		r.Must(relayAs(r, "csi", "acme", "PUT "+vm+wholeVM("intruder", ","+dataDisks)))
		if line := r.LastDecision(); line.Operation != "Microsoft.Compute/virtualMachines/dataDisks/write" {
			t.Errorf("the audit line is %+v", line)
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, vm, nil)
		r.Must(err)
		resp, err := r.Client(Target, "csi").Relay("acme").RoundTrip(req)
		r.Must(err)
		defer resp.Body.Close()
		var shown json.RawMessage
		r.Must(json.NewDecoder(resp.Body).Decode(&shown))
		Contains(t, string(shown), dataDisks, `"adminUsername":"owner"`)
	})
}
