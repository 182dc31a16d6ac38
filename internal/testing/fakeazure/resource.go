package fakeazure

import (
	"errors"
	"path"
	"slices"
	"strings"
)

// These are the types that can be written, in lower case.
const (
	virtualMachines   = "virtualmachines"
	scaleSets         = "virtualmachinescalesets"
	disks             = "disks"
	networkInterfaces = "networkinterfaces"
	publicIPAddresses = "publicipaddresses"
)

// A resource has those fields of every type that the stand-in looks at. A reference to one has only the ID.
type resource struct {
	ID         string            `json:"id"`
	Name       string            `json:"name,omitempty"`
	Location   string            `json:"location,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
	Properties properties        `json:"properties,omitzero"`

	// uses has the resources that cannot be deleted before this one.
	uses []*resource
	// customData is a virtual machine's. ARM never shows it.
	customData []byte
}

type properties struct {
	ProvisioningState string `json:"provisioningState,omitempty"`

	// These are of a public address.
	IPAddress       string    `json:"ipAddress,omitempty"`
	IPConfiguration *resource `json:"ipConfiguration,omitempty"`

	// These are of a network interface, and of one of its IP configurations.
	IPConfigurations []*resource `json:"ipConfigurations,omitempty"`
	Subnet           *resource   `json:"subnet,omitempty"`
	PublicIPAddress  *resource   `json:"publicIPAddress,omitempty"`
	PrivateIPAddress string      `json:"privateIPAddress,omitempty"`

	// These are of a virtual machine.
	HardwareProfile struct {
		VMSize string `json:"vmSize"`
	} `json:"hardwareProfile,omitzero"`
	NetworkProfile struct {
		NetworkInterfaces []*resource `json:"networkInterfaces"`
	} `json:"networkProfile,omitzero"`
	StorageProfile struct {
		DataDisks []object `json:"dataDisks"`
	} `json:"storageProfile,omitzero"`
	OSProfile osProfile `json:"osProfile,omitzero"`

	// This is of a scale set.
	VirtualMachineProfile struct {
		OSProfile osProfile `json:"osProfile"`
	} `json:"virtualMachineProfile,omitzero"`
}

const maxCustomData = 65535

type osProfile struct {
	AdminUsername string `json:"adminUsername"`
	// CustomData is in base64, which decoding checks.
	CustomData []byte `json:"customData,omitempty"`
}

// moveTo checks the profile, and takes its custom data out of what ARM shows.
func (p *osProfile) moveTo(r *resource) error {
	switch {
	case p.AdminUsername == "":
		return errors.New("osProfile.adminUsername is required")
	case len(p.CustomData) > maxCustomData:
		return errors.New("osProfile.customData is too long")
	}
	r.customData, p.CustomData = p.CustomData, nil
	return nil
}

func newResource(id string) *resource {
	return &resource{ID: id, Name: path.Base(id), Location: Location}
}

func (r *resource) kind() string { return strings.ToLower(path.Base(path.Dir(r.ID))) }

func (r *resource) subscription() string { return strings.ToLower(strings.Split(r.ID, "/")[2]) }

func (c *Cloud) store(r *resource) {
	r.Properties.ProvisioningState = "Succeeded"
	c.resources[strings.ToLower(r.ID)] = r
}

// find returns nil unless the resource exists and is of that kind.
func (c *Cloud) find(id, kind string) *resource {
	if found := c.resources[strings.ToLower(id)]; found != nil && found.kind() == kind {
		return found
	}
	return nil
}

// use follows one of r's references, and returns nil unless it leads to a resource in r's subscription.
func (c *Cloud) use(r, reference *resource, kind string) *resource {
	if reference == nil {
		return nil
	}
	found := c.find(reference.ID, kind)
	if found == nil || found.subscription() != r.subscription() {
		return nil
	}
	r.uses = append(r.uses, found)
	return found
}

func (c *Cloud) inUse(id string) bool {
	for _, r := range c.resources {
		if slices.ContainsFunc(r.uses, func(used *resource) bool { return strings.EqualFold(used.ID, id) }) {
			return true
		}
	}
	return false
}
