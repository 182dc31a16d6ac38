package launch

import "strings"

// clouds is by the name of a provider, or of a known API.
var clouds = map[string]Cloud{
	"aws": ec2{},

	"openstack": jsonAPI{
		base64: true,
		routes: []route{
			novaLaunch("POST /servers"),
			novaLaunch("POST /os-volumes_boot"), // This is an older name for the same call.
			{call: "POST /servers/*/action", data: fields{"rebuild/user_data"}, obstacle: forExisting},
		},
		deletions: []deletion{
			{call: "DELETE /servers/*", naming: segment(1)},
			{call: "POST /servers/*/action", action: "forceDelete", naming: segment(2)},
		},
	},

	"hetzner": jsonAPI{
		routes: []route{
			{
				call: "POST /servers", data: fields{"user_data"},
				name: fields{"name"}, instance: fields{"server/id"}, repeat: OneAtATime,
			},
			{call: "POST /servers/*/actions/rebuild", data: fields{"user_data"}, obstacle: forExisting},
		},
		deletions: []deletion{{call: "DELETE /servers/*", naming: segment(1)}},
	},

	"digitalocean": jsonAPI{
		routes: []route{
			{
				call: "POST /droplets", data: fields{"user_data"},
				name: fields{"name", "names/*"}, count: fields{"names"}, instance: fields{"droplet/id", "droplets/*/id"},
			},
			{call: "POST /droplets/autoscale", data: fields{"droplet_template/user_data"}, obstacle: forTemplate},
			{call: "PUT /droplets/autoscale/*", data: fields{"droplet_template/user_data"}, obstacle: forTemplate},
		},
		deletions: []deletion{
			{call: "DELETE /droplets/*", naming: segment(1)},
			{call: "DELETE /droplets/*/destroy_with_associated_resources/*", naming: segment(3)},
		},
	},

	"azure": jsonAPI{
		base64: true,
		routes: []route{
			{
				call: "PUT " + azureVM, data: azureData("properties"),
				address: azureAddress, instance: fields{"id"}, repeat: OneAtATime,
			},
			{call: "PATCH " + azureVM, data: azureData("properties"), obstacle: forExisting},
			{call: "PUT,PATCH " + azureSet, data: azureData("properties/virtualMachineProfile"), obstacle: forTemplate},
			{call: "PUT " + azureSet + "/virtualmachines/*", data: azureData("properties"), obstacle: forExisting},
			azureReimage(azureVM),
			azureReimage(azureSet),
			azureReimage(azureSet + "/virtualmachines/*"),
		},
		deletions: []deletion{{call: "DELETE " + azureVM, naming: azureAddress}},
	},

	"gcp": jsonAPI{
		base64If: fields{"metadata/items/key=user-data-encoding/value"},
		routes: []route{
			{
				call: "POST " + googleVMs, data: fields{"metadata/" + googleData},
				name: fields{"name"}, address: googleAddress, instance: fields{"targetId"},
				repeat: OneAtATime, token: "requestId", waits: fields{"params/requestValidForDuration"},
			},
			{
				call: "POST " + googleVMs, data: fields{"metadata/" + googleScript},
				obstacle: "the boot data is a startup-script, which neither cloud-init nor Ignition reads",
			},
			{call: "POST /instances/bulkinsert", data: googleBoth("instanceProperties/metadata/"), obstacle: severalInstances},
			{call: "POST /instancetemplates", data: googleBoth("properties/metadata/"), obstacle: forTemplate},
			{call: "PUT " + googleVMs + "/*", data: fields{"metadata/" + googleData}, obstacle: forExisting},
			{call: "POST " + googleVMs + "/*/setmetadata", data: fields{googleData}, obstacle: forExisting},
			{call: "POST /setcommoninstancemetadata", data: fields{googleData}, obstacle: forTemplate},
		},
		deletions: []deletion{
			{call: "DELETE " + googleVMs + "/*", naming: googleInstance},
			{call: "GET /zones/*/operations/*", failed: googleFailedLaunch},
			{call: "POST /zones/*/operations/*/wait", failed: googleFailedLaunch},
		},
	},
}

const (
	azureVM  = "/providers/*/virtualmachines/*"
	azureSet = "/providers/*/virtualmachinescalesets/*"

	googleVMs    = "/projects/*/zones/*/instances"
	googleData   = "items/key=user-data/value"
	googleScript = "items/key=startup-script/value"
)

func novaLaunch(c call) route {
	return route{
		call: c, data: fields{"server/user_data"},
		name: fields{"server/name"}, count: fields{"server/min_count", "server/max_count"}, instance: fields{"server/id"},
	}
}

// segment names an instance by the nth segment from the end of a path.
func segment(n int) naming {
	return func(path []string, _ string) string { return path[len(path)-n] }
}

func azureData(under string) fields {
	return fields{under + "/osProfile/customData", under + "/userData"}
}

func azureReimage(resource call) route {
	return route{call: "POST " + resource + "/reimage", data: fields{"osProfile/customData"}, obstacle: forExisting}
}

// azureAddress is the VM's resource id. Azure ignores its case.
func azureAddress(path []string, _ string) string {
	return strings.ToLower("/" + strings.Join(path, "/"))
}

func googleBoth(under string) fields { return fields{under + googleData, under + googleScript} }

// googleAddress is projects/PROJECT/zones/ZONE/instances/NAME, given a path that ends before the name.
func googleAddress(path []string, name string) string {
	return strings.Join(path[len(path)-strings.Count(googleVMs, "/"):], "/") + "/" + name
}

// googleInstance knows that a path may end in the instance's name, or in its id. No name is a number.
func googleInstance(path []string, _ string) string {
	last := path[len(path)-1]
	if strings.Trim(last, "0123456789") == "" {
		return last
	}
	return googleAddress(path[:len(path)-1], last)
}

// googleFailedLaunch reads an operation. Google accepts a launch at first, and only there says that it had no room.
func googleFailedLaunch(operation value) (instance string) {
	isLaunch := operation.text(fields{"operationType"}) == "insert"
	failed := len(operation.find(fields{"error/errors/*"})) > 0
	// An earlier attempt has then made the instance, which needs the data.
	exists := len(operation.find(fields{"error/errors/code=RESOURCE_ALREADY_EXISTS"})) > 0
	if !isLaunch || !failed || exists {
		return ""
	}
	return operation.text(fields{"targetId"})
}
