package fakeazure

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"regexp"
	"strings"
)

var writable = regexp.MustCompile(`(?i)^/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.` +
	`(Compute/virtualMachine(s|ScaleSets)|Network/(networkInterfaces|publicIPAddresses))/[^/]+$`)

func (c *Cloud) put(request *http.Request) answer {
	if !writable.MatchString(request.URL.Path) {
		return failure(http.StatusBadRequest, "InvalidResourceType", "The stand-in cannot write this type.")
	}
	if !strings.HasPrefix(request.Header.Get("Content-Type"), "application/json") {
		return failure(http.StatusUnsupportedMediaType, "UnsupportedMediaType", "The content must be application/json.")
	}
	r := &resource{}
	if err := json.NewDecoder(request.Body).Decode(r); err != nil {
		return failure(http.StatusBadRequest, "InvalidRequestContent", err.Error())
	}
	if r.Location != Location {
		return failure(http.StatusBadRequest, "LocationRequired", "The location must be "+Location+".")
	}
	r.ID, r.Name = request.URL.Path, path.Base(request.URL.Path)
	status := http.StatusCreated
	if old := c.find(r.ID, virtualMachines); old != nil {
		if data := r.Properties.OSProfile.CustomData; data != nil && !bytes.Equal(data, old.customData) {
			return failure(http.StatusConflict, "PropertyChangeNotAllowed", "osProfile.customData cannot be changed.")
		}
		status, r.Properties.OSProfile.CustomData = http.StatusOK, old.customData
	}

	var err error
	switch r.kind() {
	case publicIPAddresses:
		r.Properties.IPAddress = c.newAddress("198.18")
	case networkInterfaces:
		err = c.connectInterface(r)
	case virtualMachines:
		err = c.bootMachine(r)
	case scaleSets: // The stand-in makes none of a set's machines.
		err = r.Properties.VirtualMachineProfile.OSProfile.moveTo(r)
	}
	if err != nil {
		return failure(http.StatusBadRequest, "InvalidParameter", err.Error())
	}
	c.store(r)
	creating := *r
	creating.Properties.ProvisioningState = "Creating"
	return c.begin(r, status, creating)
}

// patch changes the fields of a virtual machine that the body has. Unlike put, it makes nothing.
func (c *Cloud) patch(request *http.Request, id string) answer {
	vm := c.find(id, virtualMachines)
	if vm == nil {
		return notFound
	}
	if err := json.NewDecoder(request.Body).Decode(vm); err != nil {
		return failure(http.StatusBadRequest, "InvalidRequestContent", err.Error())
	}
	return c.begin(vm, http.StatusOK, vm)
}

func (c *Cloud) newAddress(network string) string {
	c.addresses++
	return fmt.Sprintf("%s.%d.%d", network, c.addresses/256, c.addresses%256)
}

func (c *Cloud) connectInterface(nic *resource) error {
	if len(nic.Properties.IPConfigurations) != 1 || nic.Properties.IPConfigurations[0] == nil {
		return errors.New("the stand-in takes an interface with one IP configuration")
	}
	config := nic.Properties.IPConfigurations[0]
	config.ID = nic.ID + "/ipConfigurations/" + config.Name
	if c.use(nic, config.Properties.Subnet, "subnets") == nil {
		return errors.New("the subnet was not found")
	}
	if reference := config.Properties.PublicIPAddress; reference != nil {
		address := c.use(nic, reference, publicIPAddresses)
		if address == nil {
			return errors.New("the public address was not found")
		}
		address.Properties.IPConfiguration = &resource{ID: config.ID}
	}
	config.Properties.PrivateIPAddress = c.newAddress("10.0")
	c.store(config)
	return nil
}

// bootMachine also makes the machine's disk, which has its tags and outlives it.
func (c *Cloud) bootMachine(vm *resource) error {
	interfaces := vm.Properties.NetworkProfile.NetworkInterfaces
	switch {
	case vm.Properties.HardwareProfile.VMSize != VMSize:
		return errors.New("the size is not available")
	case len(interfaces) != 1 || c.use(vm, interfaces[0], networkInterfaces) == nil:
		return errors.New("the network interface was not found")
	}
	if err := vm.Properties.OSProfile.moveTo(vm); err != nil {
		return err
	}
	disk := newResource(ID(vm.subscription(), "Microsoft.Compute/disks/"+vm.Name+"_OsDisk_1"))
	disk.Tags = vm.Tags
	c.store(disk)
	c.use(vm, disk, disks)
	return nil
}

func (c *Cloud) remove(id string) answer {
	r := c.resources[id]
	if r == nil {
		return answer{status: http.StatusNoContent}
	}
	if c.inUse(id) {
		return failure(http.StatusBadRequest, "InUseResourceCannotBeDeleted", "Another resource uses this one.")
	}
	delete(c.resources, id)
	for _, config := range r.Properties.IPConfigurations {
		delete(c.resources, strings.ToLower(config.ID))
	}
	return c.begin(r, http.StatusAccepted, nil)
}

func (c *Cloud) act(url string) answer {
	id, action := path.Dir(url), path.Base(url)
	if action == "listkeys" && c.find(id, "storageaccounts") != nil {
		return ok(object{"keys": []object{{"keyName": "key1", "value": StorageKey}}})
	}
	if vm := c.find(id, virtualMachines); action == "restart" && vm != nil {
		return c.begin(vm, http.StatusAccepted, nil)
	}
	return notFound
}
