package azure

import (
	"regexp"
	"slices"
	"strings"
)

// Azure's services name the calls that give out credentials in hundreds of ways, such as publishxml and getFullUrl.
// So a write or an action passes only if it is listed here, or by the operator.
var (
	// writableNamespaces are those in which a cluster's controllers make resources. Template deployments, which can
	// make any call, and role assignments, which can let another principal in, are outside them.
	writableNamespaces = []string{
		"Microsoft.Compute", "Microsoft.ContainerService", "Microsoft.ManagedIdentity", "Microsoft.MarketplaceOrdering",
		"Microsoft.Network", "Microsoft.Storage",
	}
	// writableOwnTypes are the writable types of ownNamespace.
	writableOwnTypes = []string{"subscriptions/resourceGroups", "tags"}

	// commonActions are those of a resource provider itself that are harmless in every namespace.
	commonActions = []string{"register", "checkNameAvailability", "locations/checkNameAvailability"}
	// harmlessActions are keyed by their namespace, in lower case.
	harmlessActions = map[string][]string{
		"microsoft.compute": {
			"attachDetachDataDisks", "deallocate", "delete", "endGetAccess", "manualUpgrade", "powerOff", "reapply",
			"redeploy", "reimage", "reimageAll", "restart", "start",
		},
		"microsoft.network": {
			"effectiveNetworkSecurityGroups", "effectiveRouteTable", "migrateToIpBased", "queryInboundNatRulePortMapping",
		},
	}
)

// credentialWords match, in lower case, the types and actions that are known to make or show a credential.
// Boot diagnostics come as signed URLs, and an access profile is a kubeconfig.
var credentialWords = regexp.MustCompile(`key|secret|credential|token|password|connectionstring|sas(ur[il])?$` +
	`|begingetaccess|retrievebootdiagnosticsdata|accessprofile|publishxml|localusers|hostruntime`)

// isCredentialWord takes the word to upper case first, which is how Windows compares letters such as the dotless i.
func isCredentialWord(word string) bool {
	word = strings.ToLower(strings.ToUpper(word))
	return word != "sshpublickeys" && credentialWords.MatchString(word)
}

// touchesCredential reports whether the operation is known to make or show a credential.
func (o operation) touchesCredential() bool {
	return o.verb != "delete" && slices.ContainsFunc(o.types, isCredentialWord)
}

// allowedByDefault reports whether an operation that touches no credential passes without being listed.
func (o operation) allowedByDefault() bool {
	path, last := strings.Join(o.types, "/"), o.types[len(o.types)-1]
	own := isOneOf(o.namespace, ownNamespace)
	switch o.verb {
	case "read":
		// A deployment's outputs can hold the keys that its template has listed.
		return !own || !strings.Contains(strings.ToLower(path), "deployment")
	case "write":
		if own {
			return isOneOf(path, writableOwnTypes...)
		}
		// A command can print the token of its VM's identity.
		return isOneOf(o.namespace, writableNamespaces...) && !isOneOf(last, "runCommands")
	case "action":
		return isOneOf(path, commonActions...) || isOneOf(last, harmlessActions[strings.ToLower(o.namespace)]...)
	default:
		return true
	}
}
