package vsphere

import (
	"slices"
	"strings"
	"sync"

	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/providers/profiles"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// furtherMethods are those of urn:vim25 that no profile has, and that neither make nor show a credential.
var furtherMethods = strings.Fields(`
	CreateVM_Task RegisterVM_Task UnregisterVM RelocateVM_Task MigrateVM_Task InstantClone_Task CustomizeVM_Task
	ResetVM_Task SuspendVM_Task RebootGuest StandbyGuest MarkAsTemplate MarkAsVirtualMachine AnswerVM
	CreateSnapshot_Task RemoveSnapshot_Task RemoveAllSnapshots_Task RevertToSnapshot_Task RevertToCurrentSnapshot_Task
	Rename_Task MoveIntoFolder_Task CreateResourcePool CancelTask PowerOnMultiVM_Task setCustomValue PlaceVm
	AttachDisk_Task DetachDisk_Task CreateDisk_Task ExtendDisk_Task DeleteVStorageObject_Task ListVStorageObject
	CreateVirtualDisk_Task DeleteVirtualDisk_Task CopyVirtualDisk_Task ExtendVirtualDisk_Task QueryVirtualDiskUuid
	MakeDirectory MoveDatastoreFile_Task CopyDatastoreFile_Task SearchDatastore_Task SearchDatastoreSubFolders_Task
	RefreshDatastore FindByDatastorePath QueryConfigOption QueryConfigOptionEx QueryConfigTarget
	HasPrivilegeOnEntities FetchUserPrivilegeOnEntities`)

// furtherRequests are the same for datastores' files and the REST API.
var furtherRequests = []string{
	"GET,HEAD,DELETE /folder/**",
	"PATCH,DELETE /rest/com/vmware/cis/tagging/*/*",
	"POST /rest/com/vmware/cis/tagging/tag-association:*",
	"POST /rest/com/vmware/cis/tagging/tag-association/*:*",
}

// A listing is all that the broker relays, for any caller.
type listing struct {
	// methods are matched exactly. A profile ignores case, and the checks of a method's arguments do not.
	methods  map[string]bool
	requests []string
}

var listed = sync.OnceValue(func() listing {
	l := listing{methods: map[string]bool{}, requests: slices.Clone(furtherRequests)}
	for _, method := range furtherMethods {
		l.methods["vim25:"+method] = true
	}
	for _, profile := range profiles.Names() {
		for _, pattern := range profiles.Patterns("vsphere", profile) {
			if strings.Contains(pattern, " ") {
				l.requests = append(l.requests, pattern)
			} else {
				l.methods[pattern] = true
			}
		}
	}
	slices.Sort(l.requests)
	l.requests = slices.Compact(l.requests)
	return l
})

func checkListed(operation string) error {
	if listed().methods[operation] || profiles.Allows("", "", operation, listed().requests...) {
		return nil
	}
	return fault.New(fault.RequestNotAllowed,
		"%s is not among the calls that are known to make and show no credential, so it is never relayed",
		printable.Clip(operation, 200))
}
