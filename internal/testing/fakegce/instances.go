package fakegce

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
)

var nameForm = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)

// SoldOut is a machine type for which no zone has room. Only the operation of a launch says so.
const SoldOut = "a3-highgpu-8g"

// A vm has the fields of an instance that a machine controller sets or reads.
type vm struct {
	ID               int               `json:"id,string"`
	Name             string            `json:"name"`
	SelfLink         string            `json:"selfLink"`
	Status           string            `json:"status"`
	MachineType      string            `json:"machineType"`
	Labels           map[string]string `json:"labels,omitempty"`
	LabelFingerprint string            `json:"labelFingerprint"`
	Metadata         metadata          `json:"metadata,omitzero"`
	Disks            []struct {
		Boot bool `json:"boot"`
	} `json:"disks"`
	NetworkInterfaces []struct {
		Network   string `json:"network"`
		NetworkIP string `json:"networkIP"`
	} `json:"networkInterfaces"`
	ServiceAccounts []struct {
		Email  string   `json:"email"`
		Scopes []string `json:"scopes"`
	} `json:"serviceAccounts,omitempty"`
}

// Accounts returns the service account of every instance in every project, by the instance's name.
// It is empty for an instance that has none.
func (c *Compute) Accounts() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	accounts := map[string]string{}
	for _, instance := range c.instances {
		accounts[instance.Name] = ""
		for _, account := range instance.ServiceAccounts {
			accounts[instance.Name] = account.Email
		}
	}
	return accounts
}

func (c *Compute) insert(r *http.Request) (any, *apiError) {
	instance := &vm{}
	if err := json.NewDecoder(r.Body).Decode(instance); err != nil {
		return nil, invalid("Invalid JSON payload received: %v", err)
	}
	return c.create(r, instance)
}

func (c *Compute) create(r *http.Request, instance *vm) (any, *apiError) {
	if failure := instance.check(r.PathValue("project"), r.PathValue("zone")); failure != nil {
		return nil, failure
	}
	link := scopeLink(r) + "/instances/" + instance.Name
	if c.instances[link] != nil {
		return nil, &apiError{http.StatusConflict, "alreadyExists", "The resource '" + link + "' already exists"}
	}
	c.launched++
	operation := c.startOperation(r, "insert", link, c.launched)
	if path.Base(instance.MachineType) == SoldOut {
		c.failures[fmt.Sprint(operation["selfLink"])] = object{
			"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "The zone has no room for this machine type.",
		}
		return operation, nil
	}
	instance.ID, instance.SelfLink, instance.Status = c.launched, link, "RUNNING"
	instance.LabelFingerprint = rand.Text()
	instance.NetworkInterfaces[0].NetworkIP = fmt.Sprint("10.156.0.", 1+c.launched)
	c.instances[link] = instance
	return operation, nil
}

func (i *vm) check(project, zone string) *apiError {
	switch {
	case !nameForm.MatchString(i.Name):
		return invalid("Invalid value for field 'resource.name': '%s'.", i.Name)
	case !strings.Contains(i.MachineType, "zones/"+zone+"/machineTypes/"):
		return invalid("Invalid value for field 'resource.machineType': '%s'.", i.MachineType)
	case len(i.Disks) == 0 || !i.Disks[0].Boot:
		return invalid("The first disk must be a boot disk.")
	case len(i.NetworkInterfaces) == 0:
		return invalid("At least one network interface is required.")
	case len(i.ServiceAccounts) > 1:
		return invalid("Only one service account per VM instance is supported.")
	}
	for _, account := range i.ServiceAccounts {
		if account.Email != "default" && !isAccountOf(project, account.Email) {
			return invalid("The user does not have access to service account '%s'.", account.Email)
		}
	}
	return i.Metadata.check()
}

// list knows one form of filter: labels.KEY=VALUE.
func (c *Compute) list(r *http.Request) (any, *apiError) {
	filter := r.URL.Query().Get("filter")
	label, isLabel := strings.CutPrefix(filter, "labels.")
	key, value, hasValue := strings.Cut(label, "=")
	if filter != "" && (!isLabel || !hasValue) {
		return nil, invalid("Invalid value for field 'filter': '%s'.", filter)
	}
	var items []*vm
	for _, link := range slices.Sorted(maps.Keys(c.instances)) {
		instance := c.instances[link]
		if strings.HasPrefix(link, scopeLink(r)+"/") && instance.Labels[key] == value {
			items = append(items, instance)
		}
	}
	reply := object{"kind": "compute#instanceList"}
	if items != nil {
		reply["items"] = items
	}
	return reply, nil
}

func (c *Compute) find(r *http.Request) (*vm, *apiError) {
	link := scopeLink(r) + "/instances/" + r.PathValue("name")
	if c.instances[link] == nil {
		return nil, notFound(link)
	}
	return c.instances[link], nil
}

func (c *Compute) get(r *http.Request) (any, *apiError) { return c.find(r) }

func (c *Compute) remove(r *http.Request) (any, *apiError) {
	instance, failure := c.find(r)
	if failure != nil {
		return nil, failure
	}
	delete(c.instances, instance.SelfLink)
	return c.startOperation(r, "delete", instance.SelfLink, instance.ID), nil
}

func (c *Compute) setLabels(r *http.Request) (any, *apiError) {
	instance, failure := c.find(r)
	if failure != nil {
		return nil, failure
	}
	var request vm
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return nil, invalid("Invalid JSON payload received: %v", err)
	}
	if request.LabelFingerprint != instance.LabelFingerprint {
		return nil, &apiError{http.StatusPreconditionFailed, "conditionNotMet", "Labels fingerprint is invalid."}
	}
	instance.Labels, instance.LabelFingerprint = request.Labels, rand.Text()
	return c.startOperation(r, "setLabels", instance.SelfLink, instance.ID), nil
}
