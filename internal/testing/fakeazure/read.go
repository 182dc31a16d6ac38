package fakeazure

import (
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
)

// pageSize is small, so that clients must follow nextLink.
const pageSize = 2

var notFound = failure(http.StatusNotFound, "ResourceNotFound", "The resource was not found.")

// collection matches the lists of a resource group and of a subscription, in lower case.
var collection = regexp.MustCompile(`^(/subscriptions/[^/]+/)(resourcegroups/[^/]+/)?providers/microsoft\.` +
	`(?:compute/(virtualmachines|disks)|network/(networkinterfaces|publicipaddresses))$`)

func (c *Cloud) get(r *http.Request, id string) answer {
	if found := c.resources[id]; found != nil {
		return ok(found)
	}
	if match := collection.FindStringSubmatch(id); match != nil {
		return c.list(r, match[1], match[3]+match[4])
	}
	switch {
	case c.operations[id] != nil:
		return c.operations[id].poll(r)
	case strings.HasSuffix(id, "/providers/microsoft.compute/skus"):
		return ok(object{"value": []object{{
			"resourceType": "virtualMachines", "name": VMSize, "locations": []string{Location},
			"capabilities": []object{{"name": "HyperVGenerations", "value": "V1,V2"}},
		}}})
	case path.Base(id) == "instanceview" && c.find(path.Dir(id), virtualMachines) != nil:
		return ok(object{"statuses": []object{{"code": "ProvisioningState/succeeded"}, {"code": "PowerState/running"}}})
	}
	return notFound
}

func (c *Cloud) list(r *http.Request, subscription, kind string) answer {
	query := r.URL.Query()
	page := []*resource{}
	for _, id := range slices.Sorted(maps.Keys(c.resources)) {
		if !strings.HasPrefix(id, subscription) || c.find(id, kind) == nil || id <= query.Get("$skiptoken") {
			continue
		}
		if len(page) == pageSize {
			query.Set("$skiptoken", strings.ToLower(page[pageSize-1].ID))
			// ARM names the port in some of its links.
			return ok(object{"value": page, "nextLink": Manager + ":443" + r.URL.EscapedPath() + "?" + query.Encode()})
		}
		page = append(page, c.resources[id])
	}
	return ok(object{"value": page})
}
