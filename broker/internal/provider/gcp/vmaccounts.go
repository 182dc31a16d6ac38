package gcp

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/credbroker/credbroker/broker/internal/provider"
	"github.com/credbroker/credbroker/internal/fault"
	"github.com/credbroker/credbroker/internal/placeholder"
)

// These match what pathOf returns.
var (
	// groupPath is a managed group, or what scales one. It launches VMs from a template that the call need not name.
	groupPath = regexp.MustCompile(`(?i)/(zones|regions)/[^/]+/(instanceGroupManagers|autoscalers|multiMigs)/`)
	// launchesNothing has the POSTs to a group that only read it or shrink it.
	launchesNothing = regexp.MustCompile(`/instanceGroupManagers/[^/]+/` +
		`(listManagedInstances|listPerInstanceConfigs|deleteInstances|abandonInstances)/$`)
	// accountPath is a call whose whole body is one account.
	accountPath = regexp.MustCompile(`(?i)[/:]set(Default)?ServiceAccount/$`)
)

// unseenSource matches the folded names of the fields and parameters that copy an account from another resource.
var unseenSource = regexp.MustCompile(`^((source)?instancetemplate|sourcemachineimage|sourceinstance)$`)

var (
	errUnseenSource = fault.New(fault.RequestNotAllowed,
		"the call takes a service account from a template, a machine image or another VM, which the broker cannot "+
			"check against spec.gcp.vmServiceAccounts; describe the VM in the call itself")
	errAccountInQuery = fault.New(fault.RequestNotAllowed,
		"the query sets a field that the broker checks against spec.gcp.vmServiceAccounts; put it in the body")
	errUnknownPath = fault.New(fault.RequestNotAllowed,
		"the broker cannot check a call at this path against spec.gcp.vmServiceAccounts; "+
			"use /compute/VERSION/projects/")
)

// vmAccounts decides which service account a call may give to a VM.
type vmAccounts struct {
	listed []string
	// placeholder is the address in the caller's placeholder key. It is empty if the caller showed none.
	placeholder string
}

// enforce checks a call to any version of Compute Engine's API. It returns the body to send, which differs from the
// caller's only where that names the placeholder's account.
func (a vmAccounts) enforce(r request, query url.Values) ([]byte, error) {
	path := pathOf(r.target)
	writes := r.method == http.MethodPost || r.method == http.MethodPut || r.method == http.MethodPatch
	if writes && !computePath.MatchString(path) {
		return nil, errUnknownPath
	}
	if writes && groupPath.MatchString(path) && !launchesNothing.MatchString(path) {
		return nil, errUnseenSource
	}
	for name := range query {
		folded := fold(name)
		// Google's front end can fill a nested field of the body from a parameter with dots in its name.
		isNested := strings.Contains(name, ".") && !harmlessSystemParameters[name]
		switch {
		case unseenSource.MatchString(folded):
			return nil, errUnseenSource
		case isNested, folded == "email", folded == "scopes", strings.Contains(folded, "serviceaccount"):
			return nil, errAccountInQuery
		}
	}
	if len(r.body) == 0 {
		return r.body, nil
	}
	if !provider.IsPlainJSON(r.header) {
		return nil, unreadable("is compressed, or does not have the type application/json in UTF-8")
	}
	return a.enforceInBody(r.body, accountPath.MatchString(path))
}

// choose returns the account that a VM gets in place of the one that was asked for. It is empty for none.
func (a vmAccounts) choose(asked string) (string, error) {
	isPlaceholder := asked != "" && asked == a.placeholder
	switch {
	case slices.Contains(a.listed, asked):
		return asked, nil
	case !isPlaceholder:
		return "", unlisted(asked)
	case len(a.listed) == 0:
		return "", nil
	}
	return a.listed[0], nil
}

func unlisted(asked string) error {
	_, hasPlaceholder := placeholder.Find(asked)
	account := "that service account"
	switch {
	case asked == "" || asked == "default":
		account = "the project's default service account"
	case emailForm.MatchString(asked) && !hasPlaceholder:
		account = "the service account " + asked
	}
	return fault.New(fault.RequestNotAllowed,
		"a VM may not have %s, since the Credential does not list it in spec.gcp.vmServiceAccounts", account)
}

func unreadable(why string) error {
	return fault.New(fault.InvalidRequest,
		"the body %s, so the broker cannot check it against spec.gcp.vmServiceAccounts", why)
}
