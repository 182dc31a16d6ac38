package fakegce

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// bulkInsert takes a namePattern that ends in one or more #.
func (c *Compute) bulkInsert(r *http.Request) (any, *apiError) {
	var request struct {
		Count      int    `json:"count,string"`
		Pattern    string `json:"namePattern"`
		Properties vm     `json:"instanceProperties"`
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return nil, invalid("Invalid JSON payload received: %v", err)
	}
	prefix := strings.TrimRight(request.Pattern, "#")
	if request.Count < 1 || prefix == request.Pattern {
		return nil, invalid("A count and a namePattern are required.")
	}
	for i := range request.Count {
		instance := request.Properties
		instance.Name = fmt.Sprintf("%s%0*d", prefix, len(request.Pattern)-len(prefix), i+1)
		instance.MachineType = scopeLink(r) + "/machineTypes/" + instance.MachineType
		instance.NetworkInterfaces = slices.Clone(instance.NetworkInterfaces)
		if _, failure := c.create(r, &instance); failure != nil {
			return nil, failure
		}
	}
	return c.startOperation(r, "bulkInsert", scopeLink(r), 0), nil
}

// insertTemplate checks a template and does not keep it, since the stand-in launches nothing from one.
func (c *Compute) insertTemplate(r *http.Request) (any, *apiError) {
	var template struct {
		Name       string `json:"name"`
		Properties vm     `json:"properties"`
	}
	if err := json.NewDecoder(r.Body).Decode(&template); err != nil {
		return nil, invalid("Invalid JSON payload received: %v", err)
	}
	if !nameForm.MatchString(template.Name) || template.Properties.MachineType == "" {
		return nil, invalid("A template needs a name and a machine type.")
	}
	if failure := template.Properties.Metadata.check(); failure != nil {
		return nil, failure
	}
	return c.startOperation(r, "insert", scopeLink(r)+"/instanceTemplates/"+template.Name, 0), nil
}
