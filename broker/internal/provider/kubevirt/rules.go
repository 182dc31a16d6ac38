package kubevirt

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/credbroker/credbroker/internal/config"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/text/printable"
)

// maxListed bounds each list of the spec, since a relayed call may be compared with every entry.
const maxListed = 200

var (
	// defaultResources are those that machine-controller calls.
	defaultResources = []string{
		"secrets",
		"storageclasses.storage.k8s.io",
		"storageprofiles.cdi.kubevirt.io",
		"virtualmachineclusterinstancetypes.instancetype.kubevirt.io",
		"virtualmachineinstances.kubevirt.io",
		"virtualmachineinstancetypes.instancetype.kubevirt.io",
		"virtualmachines.kubevirt.io",
	}
	// clusterWide resources are in no namespace. For any other, a path with no namespace stands for all of them.
	clusterWide = []string{
		"nodes",
		"persistentvolumes",
		"storageclasses.storage.k8s.io",
		"storageprofiles.cdi.kubevirt.io",
		"virtualmachineclusterinstancetypes.instancetype.kubevirt.io",
		"virtualmachineclusterpreferences.instancetype.kubevirt.io",
	}
	// discovery has the first segments of the paths that describe the API.
	discovery = []string{"api", "apis", "openapi", "version"}

	// No document can allow these, which give a credential or a way into a pod, a node or a VM.
	refusedGroups       = []string{"certificates.k8s.io", "export.kubevirt.io", "upload.cdi.kubevirt.io"}
	refusedSubresources = []string{
		"attach", "console", "ephemeralcontainers", "exec", "portforward", "proxy", "token", "usbredir", "vnc", "vsock",
	}

	nameForm     = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)
	resourceForm = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,316}(/[a-z0-9-]{1,63})?$`)
)

func checkRules(doc *config.Credential, report *config.Report) {
	spec := doc.Spec.KubeVirt
	check := func(field string, entries []string, form *regexp.Regexp, example string) {
		field = "spec.kubevirt." + field
		if entries != nil && len(entries) == 0 || len(entries) > maxListed {
			report.Errorf(doc.Origin, field, "must have 1 to %d entries; remove the field to have its default", maxListed)
			return
		}
		for i, entry := range entries {
			at := fmt.Sprintf("%s[%d]", field, i)
			if !form.MatchString(entry) {
				report.Errorf(doc.Origin, at, "must be one name in lower case, with no wildcard, such as %s", example)
			} else if parseResource(entry).givesAccess() && form == resourceForm {
				report.Errorf(doc.Origin, at, "gives a credential or a connection, so the broker never relays it; remove it")
			}
		}
	}
	check("namespaces", spec.Namespaces, nameForm, "cluster-acme")
	check("resources", spec.Resources, resourceForm, "virtualmachines.kubevirt.io")
	check("readSecrets", spec.ReadSecrets, nameForm, "image-headers")
	if spec.Namespaces == nil && doc.Spec.Rules == nil {
		report.Warnf(doc.Origin, "spec.kubevirt.namespaces",
			"is not set, so a caller can act in every namespace that the kubeconfig can; list the tenant's")
	}
}

func (r request) givesAccess() bool {
	return r.isTunnel || slices.Contains(refusedGroups, r.group) || slices.Contains(refusedSubresources, r.subresource)
}

func refuse(format string, args ...any) error {
	return fault.New(fault.RequestNotAllowed, format, args...)
}

// judge refuses a request that the spec does not allow, by its method and path alone.
func judge(spec *config.KubeVirt, r request) error {
	resources := spec.Resources
	if resources == nil {
		resources = defaultResources
	}
	resource := printable.Clip(r.fullResource(), 200)
	switch {
	case r.resource == "" && r.isRead() && len(r.path) > 0 && slices.Contains(discovery, r.path[0]):
		return nil
	case r.resource == "":
		return refuse("the path names no resource, and the call is not one of discovery")
	case r.givesAccess():
		return refuse("%s gives a credential or a connection, so the broker does not relay it", resource)
	case !r.isFor(resources...):
		return refuse("%s is not in the Credential's spec.kubevirt.resources", resource)
	case r.namespace == "" && !r.isRead():
		return refuse("outside a namespace, %s can only be read", resource)
	case r.isFor("secrets") && !mayUseSecret(spec, r):
		return refuse("a Secret can only be created, or read by a name that is in spec.kubevirt.readSecrets")
	case spec.Namespaces == nil || slices.Contains(spec.Namespaces, r.namespace):
		return nil
	case r.namespace == "" && r.isFor(clusterWide...):
		return nil
	default:
		return refuse("the call is not in one of the Credential's spec.kubevirt.namespaces")
	}
}

func mayUseSecret(spec *config.KubeVirt, r request) bool {
	creates := r.method == http.MethodPost && r.name == ""
	reads := r.method == http.MethodGet && slices.Contains(spec.ReadSecrets, r.name)
	return (creates || reads) && !r.isOldWatch
}
